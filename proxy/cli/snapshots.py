"""outrigger snapshots"""

import json
from argparse import Namespace

from proxy.cli.table import print_table
from proxy.config.load import load_server
from proxy.failure import StartError
from proxy.observe.snapshots import curl_command, saved_snapshots


def main(arguments: Namespace) -> int:
    state = load_server(arguments.config).state_folder
    wanted = arguments.correlation_id
    if wanted is None and arguments.json:
        print(json.dumps(list(saved_snapshots(state)), indent=2))
        return 0
    if wanted is None:
        rows = [
            (
                one["time"],
                one["correlation_id"],
                one["reply"]["status"],
                one["request"]["method"],
                one["request"]["url"],
            )
            for one in saved_snapshots(state)
        ]
        if rows:
            print_table(("TIME", "CORRELATION_ID", "STATUS", "METHOD", "URL"), rows)
        else:
            print(f"There is no snapshot in {state}. Turn them on for a host with `snapshots: {{on_error: true}}`.")
        return 0
    found = [
        one
        for one in saved_snapshots(state)
        if wanted in (one["correlation_id"], one["journal_entry"], one.get("reference"))
    ]
    if not found:
        raise StartError(f"no snapshot in {state} has that ID or reference; `outrigger snapshots` lists them")
    if arguments.json:
        print(json.dumps(found, indent=2))
        return 0
    for snapshot in found:
        print(json.dumps(snapshot, indent=2))
        print("\n# To repeat the call, put the real values in place of the masked ones (***):")
        print(curl_command(snapshot["request"]))
    return 0
