import json


def call_api(prompt, options, context):
    if prompt == "error":
        return {"error": "down"}
    return {"output": f"{prompt}{options['config'].get('suffix')}{context['vars'].get('n')}"}


async def slow(prompt, options, context):
    return {"output": options["config"]["apiKey"], "latencyMs": 60_000, "finishReason": "length"}


def grade(prompt, options, context):
    return {"output": {"pass": "\nfine\n" in json.loads(prompt)[-1]["content"], "reason": "r"}}


def call_embedding_api(text, options):
    return {"embedding": [text.count(letter) for letter in "aeiou"]}
