"""python use_sdk.py SDK RETRIES NAME…: saves an item of each name and reads it back, and prints what came of that.

Each SDK calls its vendor's real URL. RETRIES is `on` for the SDK's own defaults, or `off`.
"""

import gc
import sys


def _aws(service, retries):
    import boto3
    from botocore.config import Config

    config = None if retries else Config(retries={"total_max_attempts": 1})
    return boto3.Session("dummy", "dummy", region_name="us-east-1").client(service, config=config)


def dynamodb(retries):
    client = _aws("dynamodb", retries)

    def save_and_read(name):
        client.put_item(TableName="orders", Item={"name": {"S": name}})
        return client.get_item(TableName="orders", Key={"name": {"S": name}})["Item"]["name"]["S"]

    return save_and_read


def sns(retries):
    client = _aws("sns", retries)

    def save_and_read(name):
        topic = client.create_topic(Name=name)["TopicArn"]
        return client.get_topic_attributes(TopicArn=topic)["Attributes"]["DisplayName"]

    return save_and_read


def stripe(retries):
    import stripe

    customers = stripe.StripeClient("sk_test_dummy", max_network_retries=2 if retries else 0).v1.customers
    return lambda name: customers.retrieve(customers.create({"name": name}).id).name


def openai(retries):
    import openai

    stores = openai.OpenAI(api_key="dummy", **{} if retries else {"max_retries": 0}).vector_stores
    return lambda name: stores.retrieve(stores.create(name=name).id).name


def github(retries):
    from github import Auth, Github

    options = {"seconds_between_requests": None, "seconds_between_writes": None} | ({} if retries else {"retry": None})
    client = Github(auth=Auth.Token("dummy"), lazy=True, **options)
    repo = client.get_repo("acme/shop")

    def save_and_read(name):
        issue = repo.create_issue(name)
        query = "query($id: ID!) { node(id: $id) { ... on Issue { title } } }"
        _, reply = client.requester.graphql_query(query, {"id": issue.node_id})
        return reply["data"]["node"]["title"]

    return save_and_read


def google(retries):
    from google.oauth2.credentials import Credentials
    from googleapiclient.discovery import build

    files = build("drive", "v3", credentials=Credentials("dummy")).files()
    options = {"num_retries": 1 if retries else 0}  # it has none unless asked

    def save_and_read(name):
        made = files.create(body={"name": name}).execute(**options)
        return files.get(fileId=made["id"]).execute(**options)["name"]

    return save_and_read


if __name__ == "__main__":
    gc.disable()  # collections, during the imports and at the exit, are a good part of so short a run
    sdk, retries, *names = sys.argv[1:]
    work = globals()[sdk](retries == "on")
    for name in names:
        try:
            print(work(name))
        except Exception as error:
            print(type(error).__name__)
            print(error, file=sys.stderr)
    gc.freeze()
