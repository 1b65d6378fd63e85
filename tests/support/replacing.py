"""`run --replace`, and a busy time to do it in. The API keeps its own count, and shares no code with the proxy."""

import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from http.client import HTTPException
from itertools import count
from ssl import create_default_context
from types import SimpleNamespace

from tests.support.limits import most_in
from tests.support.peers import CHUNKED_200, Api, Client, message, stamp_arrival
from tests.support.programs import OUTRIGGER, Outrigger, launch, wait_for

RATE = 40


class Replaceable(Outrigger):
    """`process` is the one that serves, and `earlier` has those that it replaced. All write to one log."""

    def __init__(self, **sections):
        super().__init__(**sections)
        self.earlier = []

    def launch_successor(self, *words, file=None):
        with self.output.open("ab") as output:
            command = [*OUTRIGGER, "run", "--replace", *words, "-c", str(file or self.file)]
            self.earlier.append(launch(command, output.fileno(), output.fileno(), self.env, self.folder))
        return self.earlier[-1]

    def replace(self, *words, file=None):
        """Returns the process that was replaced."""
        successor = self.launch_successor(*words, file=file)
        said = f'"by_process":{successor.pid},'
        wait_for(lambda: successor.poll() is not None or said in self.output.read_text(), 30)
        assert successor.poll() is None, self.output.read_text()
        self.earlier[-1] = self.process
        self.process = successor
        return self.earlier[-1]

    def __exit__(self, *_):
        for process in self.earlier:
            process.send_signal(signal.SIGKILL)
            process.wait()
        super().__exit__()


class _Scene:
    def __init__(self):
        self.is_over = threading.Event()
        self.answers = Counter()  # by the kind of client, and its status or error
        self.accepted = []  # the bodies of the writes that got a 2xx
        self._numbers = count()

    def answer(self, call):
        stamp_arrival(call)
        if call.target != "/stream":
            return 201 if call.method == "POST" else 200
        call.socket.sendall(CHUNKED_200)
        while not self.is_over.wait(0.1):
            call.socket.sendall(b"1\r\n.\r\n")
        return b"3\r\nend\r\n0\r\n\r\n"

    def keep_calling(self, kind, connect, method, url, *, pause=0.0, keeps_alive=True):
        """It never sends a call again, and opens a new connection only when it is told to."""
        client = None
        while not self.is_over.wait(pause):
            body = b'{"no": %d}' % next(self._numbers) if method == "POST" else None
            try:
                client = client or connect()
                reply = client.call(method, url, body=body, absolute=url.startswith("http:"))
                outcome, must_close = reply.status, reply.will_close or not keeps_alive
            except (OSError, HTTPException, AssertionError) as error:
                outcome, must_close = type(error).__name__, True
            self.answers[kind, outcome] += 1
            if body and outcome in (201, 202):
                self.accepted.append(body)
            if must_close and client:
                client = client.__exit__()
        if client:
            client.__exit__()


def replace_under_load(times, pause):
    """Thirty clients keep calls waiting at a limit, two add jobs, and one holds a stream open on the first process."""
    scene = _Scene()
    with ExitStack() as stack:
        api = stack.enter_context(Api(scene.answer))
        routes = [{"match": "POST /jobs", "reference": {"json": "no"}, "outbox": {"after": 0}}]
        policy = {"upstream": api.url, "rate_limit": f"{RATE}/s", "routes": routes}
        proxy = stack.enter_context(Replaceable(hosts={"api.test": policy}))
        trust = create_default_context(cafile=proxy.state / "public/ca.pem")

        def plain():
            return Client(proxy.port, timeout=60)

        def secure():
            return plain().tunnel("api.test:443").secure(trust, "api.test")

        streaming = stack.enter_context(plain()).send(message("GET", "http://api.test/stream"))
        stream = streaming.head()
        threads = stack.enter_context(ThreadPoolExecutor(32))
        stack.callback(scene.is_over.set)
        start, url = partial(threads.submit, scene.keep_calling), "http://api.test/orders"
        work = [start("reads", plain, "GET", url) for _ in range(12)]
        for _ in range(6):
            work.append(start("kept alive", plain, "POST", url))
            work.append(start("kept alive, TLS", secure, "POST", "https://api.test/orders"))
            work.append(start("new connections", plain, "POST", url, keeps_alive=False))
        work += [start("jobs", plain, "POST", "http://api.test/jobs", pause=0.5) for _ in range(2)]
        time.sleep(pause)
        for _ in range(times):
            proxy.replace()
            time.sleep(pause)
        scene.is_over.set()
        for one in work:
            one.result()
        is_stream_whole = stream.read().endswith(b".end")
        streaming.__exit__()
        statuses = [process.wait(30) for process in proxy.earlier]
        wait_for(lambda: proxy.run("outbox", "--check").returncode == 0, 60)
        saved = Counter(call.body for call in api.calls if call.method == "POST")
        moments = sorted(call.at for call in api.calls)
        return SimpleNamespace(
            answers=scene.answers,
            failed=sum(number for (_, outcome), number in scene.answers.items() if outcome not in (200, 201, 202)),
            jobs=scene.answers["jobs", 202],
            saved_twice=sum(number > 1 for number in saved.values()),
            lost=sum(body not in saved for body in scene.accepted),
            most_in_a_second=most_in(moments, 1),
            rate_used=len(moments) / (moments[-1] - moments[0]) / RATE,
            is_stream_whole=is_stream_whole,
            exit_statuses=statuses,
            log=proxy.output.read_text(),
        )
