"""python use_llm.py < CALLS: makes each call with its vendor's SDK on its defaults, and prints the answers.

Both are JSON lists, and a call is the name of a function here and a prompt.
"""

import gc
import json
import sys
from functools import cache


@cache
def openai():
    import openai

    return openai.OpenAI(api_key="dummy")


@cache
def anthropic():
    import anthropic

    return anthropic.Anthropic(api_key="dummy")


def asking(prompt):
    return [{"role": "user", "content": prompt}]


def chat(prompt):
    return openai().chat.completions.create(model="gpt", messages=asking(prompt)).choices[0].message.content


def chat_stream(prompt, **options):
    chunks = openai().chat.completions.create(model="gpt", messages=asking(prompt), stream=True, **options)
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def chat_stream_with_usage(prompt):
    return chat_stream(prompt, stream_options={"include_usage": True})


def response(prompt):
    return openai().responses.create(model="gpt", input=prompt).output_text


def response_stream(prompt):
    events = openai().responses.create(model="gpt", input=prompt, stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def embeddings(prompt):
    return len(openai().embeddings.create(model="embedding", input=[prompt] * 100).data)


def message(prompt):
    return anthropic().messages.create(model="claude", max_tokens=4096, messages=asking(prompt)).content[0].text


def message_stream(prompt):
    with anthropic().messages.stream(model="claude", max_tokens=4096, messages=asking(prompt)) as stream:
        return stream.get_final_text()


gc.disable()  # collections, during the imports and at the exit, are a good part of so short a run
print(json.dumps([globals()[name](prompt) for name, prompt in json.load(sys.stdin)]))
gc.freeze()
