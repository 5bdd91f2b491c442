"""What an operator's action did, or would do, in sentences. Each is made from the API's reply."""

from monitor.presentation.status_notes import JsonObject
from rules.model.statuses_and_incidents import show_slice


def switch_outcome(action: str, switch: str, reply: JsonObject) -> str:
    where = f" for {show_slice(reply['slice'])}" if reply["slice"] else ""
    if action == "decline":
        sentences = [f"The kill on {switch}{where} is declined."]
    else:
        sentences = [f"Switch {switch} is {reply['state']}{where}."]
    if reply.get("resolved"):
        sentences.append(f"Incidents resolved: {len(reply['resolved'])}.")
    if reply.get("enforced") is False and action != "decline":
        sentences.append("It is not yet enforced; `guardband switch list` shows when it is.")
    return " ".join([*sentences, *_side_effects(reply)])


def resolve_outcome(reply: JsonObject) -> str:
    return " ".join([f"Resolved {_named(reply['name'], reply)}.", *_side_effects(reply)])


def unsilence_outcome(reply: JsonObject) -> str:
    return " ".join(["Ended.", *_side_effects(reply)])


def dry_run_outcome(plan: JsonObject) -> list[str]:
    effects = [f"Incident {one['key']}, {_named(one['name'], one)}, is resolved." for one in plan["resolves"]]
    effects += _side_effects(plan)
    kill, state = plan["expect"]["kill"], plan["expect"]["state"]
    options = f"--kill {kill} --state {state}" if kill else f"--state {state}"
    return [
        "Nothing was done. If you go ahead:" if effects else "Nothing was done.",
        *(f"  {effect}" for effect in effects),
        f"To act only if nothing changes in the meantime, add {options}",
    ]


def _side_effects(reply: JsonObject) -> list[str]:
    """What happens to other kills, and what other silences still mute."""
    withdrawn, engaged = reply.get("withdraws", ()), reply.get("stays_engaged", ())
    return [
        *(f"The waiting kill on {_named(kill['switch'], kill)} is withdrawn." for kill in withdrawn),
        *(f"Switch {_named(kill['switch'], kill)} stays engaged." for kill in engaged),
        *(
            f"Silence {silence['id']}, by {silence['who']}, still mutes "
            f"{_named(silence['constraint'] or 'every constraint', silence)} until {silence['until']}."
            for silence in reply.get("other_silences", ())
        ),
    ]


def _named(name: str, record: JsonObject) -> str:
    return f"{name} ({show_slice(record['slice'] or {}) or '-'})"
