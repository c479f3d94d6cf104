"""The OpenAI SDK reading each reply as a stream, and storing nothing. Usage: sdk_stream.py URL CONCURRENCY"""

import asyncio
import json
import sys

import openai


async def main(url: str, concurrency: int) -> None:
    client = openai.AsyncOpenAI(base_url=url, api_key="none")

    async def worker() -> None:
        for item in items:
            messages = [{"role": "user", "content": item["question"]}]
            stream = await client.chat.completions.create(model="m", messages=messages, stream=True)
            text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream if chunk.choices])
            assert text.strip() == item["answer"]

    with open("items.jsonl") as lines:
        items = map(json.loads, lines)
        await asyncio.gather(*(worker() for _ in range(concurrency)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
