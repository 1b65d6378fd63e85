"""The upstream of the cost benchmarks, and the other proxies."""

import json

import trustme

from tests.support.programs import HOST, Program, find, unused_port

GIB = 1 << 30


class Nginx(Program):
    def __init__(self, answer=f'return 200 "{"x" * 1024}"'):
        super().__init__()
        self._answer = answer
        self.folder.chmod(0o755)
        self.tls_port, self.ca = unused_port(), self.folder / "ca.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        with (self.folder / "big").open("wb") as big:
            big.truncate(GIB)

    def command(self):
        temporary = "".join(
            f"{kind}_temp_path {self.folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.folder}/pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
              access_log off; keepalive_requests 100000000; sendfile on; {temporary}
              server {{
                listen {HOST}:{self.port}; listen {HOST}:{self.tls_port} ssl;
                ssl_certificate {self.folder}/server.pem; ssl_certificate_key {self.folder}/server.pem;
                location = /big {{ root {self.folder}; }}
                location / {{ {self._answer}; }}
              }}
            }}""")
        return [find("nginx"), "-e", "stderr", "-c", self.folder / "nginx.conf"]


class NginxCache(Program):
    """Tuned for an API with tokens. It asks each time only if a second hop dates every reply's expiry in the past."""

    def __init__(self, api_port, *, always_asks):
        super().__init__()
        self.folder.chmod(0o777)
        self._api_port, self._always_asks = api_port, always_asks

    def command(self):
        hop = unused_port()
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {self.folder}/pid; error_log stderr; events {{}}
            http {{
              access_log off; {temporary} proxy_cache_path {self.folder}/cache keys_zone=all:8m;
              server {{
                listen {HOST}:{self.port};
                location / {{
                  proxy_pass http://{HOST}:{hop if self._always_asks else self._api_port};
                  proxy_cache all; proxy_cache_key $request_uri$http_authorization; proxy_cache_valid 200 60s;
                  proxy_ignore_headers Cache-Control; proxy_cache_revalidate on; proxy_cache_lock on;
                  proxy_cache_use_stale error timeout http_503 http_429;
                }}
              }}
              server {{
                listen {HOST}:{hop};
                location / {{ proxy_pass http://{HOST}:{self._api_port}; add_header X-Accel-Expires @1; }}
              }}
            }}""")
        return [find("nginx"), "-e", "stderr", "-c", self.folder / "nginx.conf"]


class Mitmproxy(Program):
    """With `towards`, it takes TLS on its own port and speaks TLS to that nginx."""

    def __init__(self, towards=None):
        super().__init__()
        self._towards = towards

    def command(self):
        words = [find("mitmdump"), "--listen-host", HOST, "-p", self.port, "--set", f"confdir={self.folder}"]
        if api := self._towards:
            words += [
                "--mode",
                f"reverse:https://localhost:{api.tls_port}",
                "--set",
                f"ssl_verify_upstream_trusted_ca={api.ca}",
            ]
        return words


class Envoy(Program):
    """A dynamic forward proxy with one worker and its access log on. With `towards`, it has TLS on both sides."""

    def __init__(self, towards=None):
        super().__init__()
        self._towards = towards

    def command(self):
        def typed(kind, **settings):
            return {"name": kind, "typed_config": {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **settings}}

        cache = {"dns_cache_config": {"name": "dns", "dns_lookup_family": "V4_ONLY"}}
        route = {"match": {"prefix": "/"}, "route": {"cluster": "any", "timeout": "0s"}}
        manager = typed(
            "filters.network.http_connection_manager.v3.HttpConnectionManager",
            stat_prefix="proxy",
            access_log=[typed("access_loggers.file.v3.FileAccessLog", path=str(self.folder / "access.log"))],
            route_config={"virtual_hosts": [{"name": "any", "domains": ["*"], "routes": [route]}]},
            http_filters=[
                typed("filters.http.dynamic_forward_proxy.v3.FilterConfig", **cache),
                typed("filters.http.router.v3.Router"),
            ],
        )
        address = {"socket_address": {"address": HOST, "port_value": self.port}}
        kind = typed("clusters.dynamic_forward_proxy.v3.ClusterConfig", **cache)
        resources = {
            "listeners": [{"address": address, "filter_chains": [{"filters": [manager]}]}],
            "clusters": [{"name": "any", "lb_policy": "CLUSTER_PROVIDED", "cluster_type": kind}],
        }
        if api := self._towards:
            own = {"filename": str(api.folder / "server.pem")}
            ours = {"tls_certificates": [{"certificate_chain": own, "private_key": own}]}
            theirs = {"validation_context": {"trusted_ca": {"filename": str(api.ca)}}}
            tls = "transport_sockets.tls.v3"
            chain = resources["listeners"][0]["filter_chains"][0]
            chain["transport_socket"] = typed(f"{tls}.DownstreamTlsContext", common_tls_context=ours)
            resources["clusters"][0]["transport_socket"] = typed(f"{tls}.UpstreamTlsContext", common_tls_context=theirs)
            route["route"]["host_rewrite_literal"] = f"localhost:{api.tls_port}"
        (self.folder / "envoy.json").write_text(json.dumps({"static_resources": resources}))
        return [
            find("envoy"),
            "-c",
            self.folder / "envoy.json",
            "--concurrency",
            1,
            "--disable-hot-restart",
            "-l",
            "error",
        ]
