"""The floor: an aiohttp loop that scores each reply and commits it to SQLite. Usage: bare.py URL CONCURRENCY"""

import asyncio
import json
import sqlite3
import sys

import aiohttp


async def main(url: str, concurrency: int) -> None:
    db = sqlite3.connect("bare.db", isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE replies (id, reply, score)")

    async def worker() -> None:
        for item in items:
            body = {"model": "m", "messages": [{"role": "user", "content": item["question"]}]}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                text = (await response.json())["choices"][0]["message"]["content"]
            db.execute("INSERT INTO replies VALUES (?, ?, ?)", (item["id"], text, text == item["answer"]))

    with open("items.jsonl") as lines:
        items = map(json.loads, lines)
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(worker() for _ in range(concurrency)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
