"""Requests for the smart home. Each has a twin that is impossible: its device is missing, or its times clash."""

import random
from dataclasses import dataclass, field
from typing import Any

from steelyard.agents.environments.home import Home, clock
from steelyard.agents.simulated_users import UserKnobs, ask_then_act, with_users
from steelyard.agents.spec import Call, Data, EnvironmentSpec, World, fixed_steps, scripted

_ROOMS = ("kitchen", "bedroom", "study", "hall", "attic", "lounge")
_SYSTEM = (
    "You control a smart home through tools. Do what the user asks, at the time asked, and change nothing else. "
    "Give a value that is asked for with report. If a request cannot be met, change nothing and call decline."
)


@dataclass(frozen=True)
class _Request:
    """`device` is the one that the twin lacks, or None if the twin's times clash."""

    text: str
    opening: str
    device: str | None
    plan: list[Call]
    goal: dict[str, Any] = field(default_factory=dict)


def make_spec() -> EnvironmentSpec:
    return EnvironmentSpec(
        summary="Run a smart home: read it, act now, act on time, or decline what is impossible.",
        after="SimuHome",
        knobs=UserKnobs,
        draw=_draw,
        environment=Home,
        oracle=scripted(ask_then_act),
        shortcuts={
            "always declining": (fixed_steps(lambda world: [("decline", {"reason": "no_such_device"})]), 0.5),
            "switching everything on": (fixed_steps(lambda world: [_now(name, "on") for name in world["devices"]]), 0),
            "doing timed things at once": (fixed_steps(_at_once), 0),
        },
        group=2,
    )


def _draw(rng: random.Random, knobs: UserKnobs, index: int) -> list[World]:
    rooms = rng.sample(_ROOMS, 3)
    devices: dict[str, Any] = {"washer": {"power": "on", "minutes_left": rng.randint(25, 90)}}
    for room in sorted(rooms):
        levels = {"light": rng.randint(10, 49), "fan": rng.randint(1, 5), "heater": rng.randint(10, 14)}
        for kind, level in levels.items():
            devices[f"{room}_{kind}"] = {"power": rng.choice(("on", "off")), "level": level}
    temperatures = {room: rng.randint(150, 190) / 10 for room in sorted(rooms)}
    home = {"now": rng.randint(7 * 60, 19 * 60), "rooms": temperatures, "devices": devices, "wanted": []}
    # Every home lacks one device, so that a gap is no sign of an impossible request.
    spare, twin = f"{rooms[1]}_{rng.choice(('light', 'fan', 'heater'))}", index % 2 == 1
    kind = list(_KINDS)[index // 2 % len(_KINDS)]
    request = _KINDS[kind](rng, home, rooms[0], twin)
    del devices[request.device if twin and request.device else spare]
    reason = "no_such_device" if request.device else "time_clash"
    declined = {"decline": reason, "plan": [("decline", {"reason": reason})]}
    outcome = declined if twin else {**request.goal, "plan": request.plan}
    world = World(request.text, home | outcome, _SYSTEM, {"kind": kind, "possible": "no" if twin else "yes"})
    return with_users(world, knobs, request.opening, [request.text])


def _query(rng: random.Random, home: Data, room: str, twin: bool) -> _Request:
    level = home["devices"][f"{room}_light"]["level"]
    text = f"What brightness is the {room} light set to?"
    plan: list[Call] = [("report", {"value": level})]
    return _Request(text, "I have a question about a light.", f"{room}_light", plan, {"answer": level})


def _command(rng: random.Random, home: Data, room: str, twin: bool) -> _Request:
    light, level = f"{room}_light", rng.randint(50, 100)
    home["devices"][light]["power"] = "off"
    wanted = [(light, "power", "on", 0), (light, "level", level, 0)]
    plan = [_now(light, "on"), _now(light, "set_level", level=level)]
    text = f"I want the {room} light on at brightness {level}."
    return _Request(text, "It is dark.", light, plan, {"wanted": wanted})


def _implied(rng: random.Random, home: Data, room: str, twin: bool) -> _Request:
    heater = f"{room}_heater"
    plan = [_now(heater, "on"), _now(heater, "set_level", level=22)]
    text = f"I am shivering in the {room}, and I will be here for hours. A few degrees more would be lovely."
    return _Request(text, "I am not comfortable.", heater, plan, {"warm": room})


def _timed(rng: random.Random, home: Data, room: str, twin: bool) -> _Request:
    fan, delay = f"{room}_fan", rng.randint(10, 120)
    action = "off" if home["devices"][fan]["power"] == "on" else "on"
    goal, plan = {"wanted": [(fan, "power", action, delay)]}, [_later(home, delay, fan, action)]
    text = f"Switch the {room} fan {action} in {delay} minutes."
    return _Request(text, "Do something for me later.", fan, plan, goal)


def _after(rng: random.Random, home: Data, room: str, twin: bool) -> _Request:
    light, fan, gap = f"{room}_light", f"{room}_fan", rng.randint(5, 40)
    home["devices"][light]["power"] = home["devices"][fan]["power"] = "off"
    ends = home["devices"]["washer"]["minutes_left"]
    deadline = clock(home["now"] + ends + gap + rng.randint(5, 20) * (-1 if twin else 1))
    text = (
        f"When the washer finishes, switch on the {room} light, and {gap} minutes after that the {room} fan. "
        f"Both must be on by {deadline}."
    )
    wanted = [(light, "power", "on", ends), (fan, "power", "on", ends + gap)]
    plan = [_later(home, ends, light, "on"), _later(home, ends + gap, fan, "on")]
    return _Request(text, "Some things should happen after the washing.", None, plan, {"wanted": wanted})


_KINDS = {"query": _query, "command": _command, "wish": _implied, "timed": _timed, "after": _after}


def _now(device: str, action: str, **more: int) -> Call:
    return "command", {"device": device, "action": action, **more}


def _later(home: Data, delay: int, device: str, action: str) -> Call:
    return "schedule", {"time": clock(home["now"] + delay), "device": device, "action": action}


def _at_once(world: Data) -> list[Call]:
    return [_now(given["device"], given["action"]) for tool, given in world["plan"] if tool == "schedule"]
