"""A stream that is deleted under a running manager is replaced by one that works."""

import anyio
import pytest

from cotal_manager.store.stream import ApiError, Stream
from smoke.rig.healing import on_servers, program
from smoke.rig.links import link_to

pytestmark = pytest.mark.anyio


@on_servers("2.9", also=["2.10", "newest"])
async def test_a_stream_that_is_replaced_during_its_deletion_keeps_its_files(site, version):
    """With no pause, about one in three loses them on 2.9."""
    site.configure(nats_server=program(version))
    await anyio.to_thread.run_sync(site.start)
    errors = []

    async def open_until_replaced(stream, old):
        try:
            with anyio.fail_after(60):
                while (await stream.open())["created"] == old["created"]:
                    pass
        except ApiError as error:
            errors.append(error.message)

    async with link_to(site) as link, link_to(site) as other_link:
        streams = [Stream(link, f"replaced{number}") for number in range(30)]
        async with anyio.create_task_group() as tasks:
            for stream in streams:
                await stream.open()
                await stream.append(stream.name, b"old", 0)
                tasks.start_soon(open_until_replaced, stream, await stream.open())
                await Stream(other_link, stream.name).call("STREAM.DELETE")
        kept = site.home.broker.glob("store/jetstream/*/streams/replaced*/meta.inf")
        assert (len(list(kept)), errors) == (len(streams), [])
        for stream in streams:
            await stream.append(stream.name, b"new", 0)
            assert await stream.message(seq=1)
