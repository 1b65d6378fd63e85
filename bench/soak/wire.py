"""As much HTTP as the API and the clients need. They share no code with the proxy."""

import asyncio

BROKEN = (OSError, asyncio.IncompleteReadError)


async def read_head(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    return first.split(), {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}


async def read_body(reader, headers):
    if "transfer-encoding" not in headers:
        return await reader.readexactly(int(headers.get("content-length", 0)))
    body = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)
    return body


def message(first_line, headers, body=b"", *, is_chunked=False):
    if is_chunked:
        headers = headers | {"Transfer-Encoding": "chunked"}
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    else:
        headers = headers | {"Content-Length": len(body)}
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{first_line}\r\n{fields}\r\n".encode() + body
