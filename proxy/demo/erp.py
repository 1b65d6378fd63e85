"""An ERP that takes orders without idempotency keys, and saves whatever it gets."""

from aiohttp import web


async def take_order(request: web.BaseRequest) -> web.Response:
    return web.json_response({"order_no": (await request.json())["order_no"]}, status=201)
