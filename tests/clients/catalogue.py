"""A program for each row of the table in docs/clients.md. It fetches the URL that it is given, and prints the body.

LINE marks the place for a row's line of code.
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

PROGRAMS = Path(__file__).parent / "programs"
JARS = Path("/usr/share/java")
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]  # which halves the CPU of a short run
FOR_JAVA_TOOLS = [f"-J{option}" for option in JAVA[1:]]
MACHINE_VARIABLES = re.compile(r"CERT|_CA_|CAINFO|WGETRC|^XDG_|^AWS_|^NODE_|JAVA_OPTIONS|_HOME$")


@dataclass
class Client:
    command: list
    file: str = ""
    source: str = ""
    build: list = field(default_factory=list)
    path: str = "/"
    extras: tuple = ()  # the libraries and further programs that do not always come with the language

    @property
    def needs(self):
        programs = [words[0] for words in (self.build, self.command) if words and "/" not in words[0]]
        return [*programs, *self.extras]

    def prepared(self, folder, line=""):
        source = self.source.replace("LINE", line)
        if self.build:
            shutil.copytree(_built(self.file, source, *self.build).name, folder, dirs_exist_ok=True)
        elif self.file:
            (folder / self.file).write_text(source)
        return self.command


@dataclass
class Library:
    """One of a test's `needs`. Its probe only loads it, so that a fault of the proxy's cannot pass for its absence."""

    name: str
    probe: Client

    def __str__(self):
        return self.name

    @cached_property
    def is_installed(self):
        variables = {name: value for name, value in os.environ.items() if not MACHINE_VARIABLES.search(name)}
        with TemporaryDirectory() as folder:
            try:
                command = self.probe.prepared(Path(folder))
                subprocess.run(command, cwd=folder, env=variables | {"HOME": folder}, check=True, capture_output=True)
            except subprocess.CalledProcessError:
                return False
        return True


@cache
def _built(file, source, *command):
    folder = TemporaryDirectory()
    Path(folder.name, file).write_text(source)
    subprocess.run(command, cwd=folder.name, check=True, stdout=subprocess.DEVNULL)
    return folder


def without_collections(code):
    """Collecting garbage, during the imports and at the exit, is a good part of a short run of Python."""
    return f"import gc; gc.disable()\n{code}\ngc.freeze()\n"


def python(code):
    return Client([sys.executable, "main.py"], "main.py", without_collections(f"import sys\nurl = sys.argv[1]\n{code}"))


def node(code, *extras):
    source = f"module.paths.push('/usr/share/nodejs');\nconst url = process.argv[2];\n{code}"
    return Client(["node", "main.js"], "main.js", source, extras=extras)


def java(body, *jars):
    source = f"public class Main {{ public static void main(String[] words) throws Exception {{ {body} }} }}"
    return compiled_java("Main", source, *jars)


def compiled_java(name, source, *jars):
    class_path, file = ["-cp", ":".join([".", *(str(JARS / f"{jar}.jar") for jar in jars)])], f"{name}.java"
    extras = tuple(Library(f"{jar}.jar", Client(["test", "-f", JARS / f"{jar}.jar"])) for jar in jars)
    build = ["javac", *FOR_JAVA_TOOLS, *class_path, file]
    return Client([*JAVA, *class_path, name], file, source, build, extras=extras)


def apache(clients, get, *jars):
    call = f"builder.build().execute(new {get}(words[0])).getEntity().writeTo(System.out);"
    return java(f"var builder = {clients}.HttpClients.custom(); LINE {call} System.out.flush();", *jars)


def php(code, *extensions):
    extras = tuple(Library(f"PHP's {name} extension", Client(["php", "--ri", name])) for name in extensions)
    return Client(["php", "main.php"], "main.php", f"<?php $url = $argv[1]; {code}", extras=extras)


def ruby(library, code):
    openssl = Library("Ruby's openssl", Client(["ruby", "-ropenssl", "-e", ""]))
    return Client(["ruby", f"-r{library}", "-e", code], extras=(openssl,))


def perl(code, *modules):
    extras = tuple(Library(f"Perl's {name}", Client(["perl", f"-M{name}", "-e", ""])) for name in modules)
    return Client(["perl", "-e", code], extras=extras)


def pascal(statement, *extras):
    source = f"uses fphttpclient, opensslsockets; begin {statement}; end."
    return Client(["./main"], "main.pas", source, ["fpc", "main.pas"], extras=extras)


def mono(expression, *extras):
    source = f"class Fetch {{ static void Main(string[] words) {{ System.Console.Write({expression}); }} }}"
    return Client(["mono", "main.exe"], "main.cs", source, ["mcs", "-r:System.Net.Http", "main.cs"], extras=extras)


AIOHTTP = """import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get(url) as reply:
        print(await reply.text())
asyncio.run(main())"""
BOTO3 = """import boto3, botocore.config
once = botocore.config.Config(retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
s3 = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b", config=once)
print(s3.get_object(Bucket="bucket", Key="key")["Body"].read().decode())"""
STRIPE = """import stripe
client = stripe.StripeClient("sk_test_1", base_addresses={"api": url}, max_network_retries=0)
print(client.v1.customers.retrieve("cus_1").id)"""
HTTPLIB2 = "import httplib2; print(httplib2.Http().request(url)[1].decode())"
NODE_GET = "require(url.split(':')[0]).get(url, %s, (reply) => reply.pipe(process.stdout));"
FETCH = "fetch(url).then((reply) => reply.text()).then(console.log);"
GO = """package main
import ("io"; "net/http"; "os")
func main() {
    reply, err := http.Get(os.Args[1])
    if err != nil { panic(err) }
    io.Copy(os.Stdout, reply.Body)
}"""

AXIOS = Library("axios", node("require('axios');"))
PASCAL_UNITS = Library("Free Pascal's fphttpclient and opensslsockets", pascal("Halt(0)"))
SYSTEM_NET_HTTP = Library("Mono's System.Net.Http", mono("new System.Net.Http.HttpClient()"))

CLIENTS = {
    "curl": Client(["curl", "-sS"]),
    "wget": Client(["wget", "-nv", "-O-", "--tries=1"]),
    "git": Client(["git", "ls-remote"], path="/repository"),
    "Python: urllib": python("import urllib.request as u; print(u.urlopen(url).read().decode())"),
    "Python: requests": python("import requests; print(requests.get(url).text)"),
    "Python: httpx": python("import httpx; print(httpx.get(url).text)"),
    "Python: aiohttp": python(AIOHTTP),
    "Python: httplib2 with PySocks": python(HTTPLIB2),
    "Python: httplib2 alone": python(f"if 'pysocks' not in 'LINE': sys.modules['socks'] = None\n{HTTPLIB2}"),
    "Python: boto3": python(BOTO3),
    "Python: stripe": python(STRIPE),
    "Python: urllib3": python("import urllib3; print(urllib3.request('GET', url, retries=False).data.decode())"),
    "Node: fetch": node(FETCH),
    "Node: https": node(NODE_GET % "{}"),
    "Node: https with its own agent": node(NODE_GET % "{agent: new (require(url.split(':')[0]).Agent)()}"),
    "Node: axios": node("require('axios').get(url).then((reply) => console.log(reply.data));", AXIOS),
    "Deno": Client(["deno", "run", "--allow-net", "main.js"], "main.js", f"const url = Deno.args[0]; {FETCH}"),
    "Java: HttpURLConnection": compiled_java("Fetch", (PROGRAMS / "Fetch.java").read_text()),
    "Java: HttpClient": java(
        "var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(words[0])).build();"
        "var text = java.net.http.HttpResponse.BodyHandlers.ofString();"
        "System.out.print(java.net.http.HttpClient.newHttpClient().send(request, text).body());"
    ),
    "Java: Apache HttpClient 4": apache(
        "org.apache.http.impl.client",
        "org.apache.http.client.methods.HttpGet",
        *("httpclient", "httpcore", "commons-logging", "commons-codec"),
    ),
    "Java: Apache HttpClient 5": apache(
        "org.apache.hc.client5.http.impl.classic",
        "org.apache.hc.client5.http.classic.methods.HttpGet",
        *("httpclient5", "httpcore5", "httpcore5-h2", "slf4j-api"),
    ),
    "PHP: curl": php("$call = curl_init($url); curl_exec($call); fwrite(STDERR, curl_error($call));", "curl"),
    "PHP: streams": php("LINE echo file_get_contents($url);", "openssl"),
    "PHP: SoapClient": php(
        "$options = ['location' => $url . 'soap', 'uri' => 'urn:test']; LINE"
        "echo (new SoapClient(null, $options))->read();",
        "soap",
        "openssl",
    ),
    "Ruby: Net::HTTP": ruby("net/http", "print Net::HTTP.get(URI(ARGV[0]))"),
    "Ruby: open-uri": ruby("open-uri", "print URI.open(ARGV[0]).read"),
    "Perl: LWP": perl("use LWP; print LWP::UserAgent->new->get($ARGV[0])->content", "LWP", "LWP::Protocol::https"),
    "Go: net/http": Client(["./main"], "main.go", GO, ["go", "build", "main.go"]),
    "Free Pascal: fphttpclient": pascal("Write(TFPHTTPClient.SimpleGet(ParamStr(1)))", PASCAL_UNITS),
    "Mono: HttpWebRequest": mono(
        "new System.IO.StreamReader(System.Net.WebRequest.Create(words[0]).GetResponse().GetResponseStream()).ReadToEnd()",
        SYSTEM_NET_HTTP,
        "cert-sync",
    ),
    "Mono: HttpClient": mono(
        "new System.Net.Http.HttpClient().GetStringAsync(words[0]).Result", SYSTEM_NET_HTTP, "cert-sync"
    ),
}
