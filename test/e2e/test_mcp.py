"""The official MCP client, with `sunaba mcp` and real sandboxes."""

import asyncio
import base64
import os

import pytest
from mcp import Client, StdioServerParameters

from devtools.cluster.client import RUN
from harness import eventually
from harness.command_line import CommandLine
from harness.manifests import BUSYBOX

OWN = "sunaba.dev/mcp-owner"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(50_000)


class Model:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        """The client checks the result against the tool's schema."""
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def fails(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def sh(self, sandbox, command, **more):
        return (await self("run_command", sandbox=sandbox, command=command, **more))["stdout"]


def drive(ns, task, *flags, mode="auto"):
    program, *words = [*RUN, *CommandLine(ns).argv, "mcp", *flags]
    server = StdioServerParameters(command=program, args=words, env=dict(os.environ))

    async def connect():
        async with Client(server, mode=mode) as client:
            return await task(Model(client))

    return asyncio.run(connect())


@pytest.fixture(scope="module")
def box(shared_ns):
    yield shared_ns.sandbox("given")
    shared_ns.delete("sandbox", "given", "--wait=false")


def test_a_whole_task(shared_ns):
    async def task(model):
        assert model.client.protocol_version == "2026-07-28"
        first = (await model("create_sandbox"))["name"]
        script = "#!/bin/sh\necho $((6 * 7)) | tee answer\n"
        await model("write_file", sandbox=first, path="/work/sum", content=script, executable=True)
        assert await model.sh(first, "./sum", workdir="/work") == "42\n"

        [fork] = (await model("fork_sandbox", sandbox=first))["sandboxes"]
        await model("destroy_sandbox", sandbox=first)
        read = await model("read_file", sandbox=fork["name"], path="/work/answer")
        assert read == {"content": "42\n", "encoding": "utf-8", "size": 3}
        listed = (await model("list_sandboxes"))["sandboxes"]
        assert [each["name"] for each in listed if each["state"] != "Deleting"] == [fork["name"]]

    def left():
        return shared_ns.kubectl("get", "sandboxes", "-l", OWN, "-oname").stdout

    drive(shared_ns, task, "--image", BUSYBOX)
    eventually(lambda: not left(), "the fork to go with the server")


@pytest.mark.slow
def test_long_and_binary_content(shared_ns, box):
    async def task(model):
        assert model.client.protocol_version == "2025-11-25"
        here = {"sandbox": box.name}
        shown = await model.sh(box.name, "seq 5000")
        assert shown.startswith("1\n2\n") and shown.endswith("\n5000\n") and len(shown) < 9000
        path = shown.split("All of it is in ")[1].split(",")[0]
        text, offset = "", 0
        while offset is not None:
            part = await model("read_file", **here, path=path, offset=offset)
            text, offset = text + part["content"], part.get("next_offset")
        assert text.split() == [str(n + 1) for n in range(5000)]

        encoded = base64.b64encode(PNG).decode()
        await model("write_file", **here, path="/data/a.png", content=encoded, encoding="base64")
        [image] = (
            await model.client.call_tool("read_file", here | {"path": "/data/a.png"})
        ).content
        assert (image.mime_type, image.data) == ("image/png", encoded)
        start = await model("read_file", **here, path="/data/a.png", length=8)
        assert (start["encoding"], base64.b64decode(start["content"])) == ("base64", PNG[:8])
        entries = (await model("list_files", **here, path="/data"))["entries"]
        assert entries == [{"path": "/data/a.png", "kind": "file", "size": len(PNG)}]
        assert "use list_files" in await model.fails("read_file", **here, path="/data")
        counted = await model.sh(box.name, "echo $A; wc -c", stdin="é" * 300_000, env={"A": "b"})
        assert counted.split() == ["b", "600000"]

    drive(shared_ns, task, "--sandbox", box.name, "--max-output=8Ki", mode="legacy")


@pytest.mark.slow
def test_a_command_ends_at_its_timeout_or_when_cancelled(shared_ns, box):
    async def until(model, wanted):
        async with asyncio.timeout(120):
            while ("sleep 4242" in await model.sh(box.name, "ps")) != wanted:
                await asyncio.sleep(0.5)

    async def task(model):
        late = {"sandbox": box.name, "command": "echo begun; sleep 4242", "timeout_seconds": 5}
        said = await model.fails("run_command", **late)
        assert "Killed after 5 s" in said and "begun" in said
        await until(model, False)

        reported = asyncio.Event()

        async def on_progress(*_):
            reported.set()

        arguments = late | {"timeout_seconds": 600}
        call = asyncio.create_task(
            model.client.call_tool("run_command", arguments, progress_callback=on_progress)
        )
        await until(model, True)
        await asyncio.wait_for(reported.wait(), 120)
        call.cancel()
        await until(model, False)

        await model.sh(box.name, "sleep 4242 >/tmp/log 2>&1 &")
        await until(model, True)

    drive(shared_ns, task, "--sandbox", box.name)


@pytest.mark.slow
def test_the_operator_sets_the_bounds(shared_ns, box):
    flags = ("--image", BUSYBOX, "--allow=api.example.test", "--max-sandboxes=1", "--owner=ada")

    async def create(model):
        calls = [model.client.call_tool("create_sandbox") for _ in range(2)]
        made, refused = sorted(await asyncio.gather(*calls), key=lambda each: each.is_error)
        assert "use destroy_sandbox first" in refused.content[0].text
        assert "no argument" in await model.fails("create_sandbox", allow="*")
        assert "no sandbox" in await model.fails("destroy_sandbox", sandbox=box.name)
        return made.structured_content["name"]

    async def continue_later(model):
        fetch = "for h in api other; do wget -qO/dev/null -T20 $h.example.test && echo $h; done"
        assert await model.sh(name, fetch) == "api\n"
        await model("destroy_sandbox", sandbox=name)

    name = drive(shared_ns, create, *flags)
    assert shared_ns.get("sandbox", name)["spec"]["shutdownPolicy"] == "Delete"
    drive(shared_ns, continue_later, *flags)
