"""Usage: sdk_stopwatch.py URL POOL, under the Python that has E2B's SDK.

The first line of input is an API key. For each further one it makes a sandbox, and prints the
milliseconds until it had it, until it had the output of `echo`, and that a second `echo` took.
"""

import sys
import time

from e2b import Sandbox


def time_of_output(sandbox: Sandbox) -> float:
    arrivals: list[float] = []
    result = sandbox.commands.run(
        "echo hello", on_stdout=lambda _: arrivals.append(time.monotonic())
    )
    if result.stdout != "hello\n":
        sys.exit(f"echo printed {result.stdout!r}")
    return arrivals[-1]


def main() -> None:
    url, pool = sys.argv[1:]
    key = input()
    print(flush=True)
    for _ in sys.stdin:
        started = time.monotonic()
        sandbox = Sandbox.create(pool, api_key=key, api_url=url, sandbox_url=url, domain="invalid")
        created = time.monotonic()
        echoed = time_of_output(sandbox)
        restarted = time.monotonic()
        again = time_of_output(sandbox) - restarted
        sandbox.kill()
        print(*(1000 * each for each in (created - started, echoed - started, again)), flush=True)


if __name__ == "__main__":
    main()
