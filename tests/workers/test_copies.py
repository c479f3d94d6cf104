"""A model that fills a device, on local workers."""

import asyncio
import os
from pathlib import Path

from steelyard.models.config import ModelConfig
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.records.messages import Message, Reply, Request
from steelyard.records.options import RunOptions
from steelyard.workers.executor import DaskExecutor


def test_each_worker_knows_its_number_and_gets_its_share_of_calls_at_once():
    class Gathering(Provider):
        """Answers only once it holds more calls than travel together."""

        exclusive, concurrency, endpoint, identity, calls = True, 100, "local", "same", 0

        async def complete(self, request):
            self.calls += 1
            async with asyncio.timeout(20):
                while self.calls <= 16:
                    await asyncio.sleep(0.01)
            return Reply(f"{self.setup.worker} {os.getpid()}")

    async def ask():
        return await asyncio.gather(*(provider.complete(Request([Message("user", "a")])) for _ in range(128)))

    executor = DaskExecutor(RunOptions(workers=2), [])
    try:
        provider = executor.make_provider(ProviderSetup("m", ModelConfig(model="m"), {}, Path(), 1), Gathering)
        texts = {reply.text for reply in asyncio.run(ask())}
    finally:
        executor.close()
    assert (sorted(text[0] for text in texts), provider.concurrency, provider.copies) == (["0", "1"], 100, 2)
