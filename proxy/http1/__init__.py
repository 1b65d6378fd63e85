"""HTTP/1 heads and bodies. It knows no policy.

aiohttp serves only the admin port, since its server and client re-quote URLs, add headers and resend requests.
"""
