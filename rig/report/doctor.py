"""What `rig doctor` and `rig pin` found, as text."""

from collections.abc import Iterator

from rig.report import text
from rig.schema.record import Json


def box_lines(survey: Json) -> list[str]:
    machine, cache = survey["machine"], survey["cache"]
    host = f"{machine['cpu']}, {machine['cores']} cores, {text.size(machine['memory_bytes'])}"
    facts = [("host", f"{host}; Python {survey['python']}")]
    has_discrete = any(not gpu["unified"] for gpu in machine["gpus"])
    for gpu in machine["gpus"]:
        note = "; integrated, so used only if you name it" if gpu["unified"] and has_discrete else ""
        facts.append((f"GPU {gpu['index']}", describe_gpu(gpu) + note))
    if not machine["gpus"]:
        facts += [("GPU", "none found. Check that NVIDIA's driver, or Linux's amdgpu, is loaded.")]
    facts += [("cache", f"{cache['path']}, {text.size(cache['free_bytes'])} free")]
    return [
        *text.labelled(facts),
        "",
        "Engines",
        *text.labelled(survey["engines"].items()),
        "",
        "tau2",
        *text.labelled(survey["tau2"].items()),
    ]


def describe_gpu(gpu: Json) -> str:
    parts = [
        gpu["name"],
        gpu["memory_bytes"] and text.size(gpu["memory_bytes"]),
        gpu["gtt_bytes"] and f"GTT {text.size(gpu['gtt_bytes'])}",
        gpu["driver"] and f"driver {gpu['driver']}",
        gpu["runtime"],
        gpu["power_cap_w"] and f"capped at {gpu['power_cap_w']:.0f} W",
        f"read through {gpu['sampler']}",
    ]
    return ", ".join(filter(None, parts))


def lock_facts(lock: Json, unverified: list[str]) -> Iterator[tuple[str, str]]:
    if lock["weights"]:
        yield "weights", ", ".join(each[:12] for each in lock["weights"])
    for name, value in lock["effective"].items():
        if name == "files" and value:
            yield "other files", ", ".join(each[:12] for each in value)
        elif value is not None and name != "default_sampling":
            yield name, str(value)[: 12 if name == "template" else None]
    if unverified:
        yield "unverified", ", ".join(unverified)


def preflight_lines(found: Json) -> list[str]:
    speeds = found["speeds"]
    cache = {
        True: "survives the speakers taking turns",
        False: "is lost between turns",
        None: "is not reported by this server",
    }
    facts = [
        *lock_facts(found["lock"], found["unverified"]),
        ("first prompt", f"{text.count(found['first_prompt_tokens'])} tokens"),
        (
            "speed",
            f"prefill {text.figure(speeds['prefill_tps'])} tok/s, decode {text.figure(speeds['decode_tps'])} tok/s",
        ),
        ("prompt cache", cache[found["cache_survives"]]),
    ]
    return [
        *text.labelled(facts),
        "",
        f"'{found['lock']['profile']}' is fit to run.",
        *(f"- {each}" for each in found["warnings"]),
    ]


def pin_lines(pinned: Json) -> list[str]:
    changes = ["Later runs start a new series, since these changed:", pinned["changes"]] if pinned["changes"] else []
    facts = text.labelled(lock_facts(pinned["lock"], pinned["unverified"]))
    return [*facts, "", f"Pinned '{pinned['lock']['profile']}' in {pinned['path']}.", *changes]


def profile_lines(profiles: list[Json]) -> list[str]:
    rows = [
        (
            each["name"],
            each.get("engine") or "-",
            each.get("quant") or "-",
            "yes" if each.get("pinned") else "no",
            each.get("error") or each["description"],
        )
        for each in profiles
    ]
    return text.table(("profile", "engine", "quant", "pinned", "description"), rows, left=5)
