"""The light models take, refuse and write every value as pydantic does.

A process has only one kind of model, so this file also runs as a script, once with each kind.
"""

import json
import random
import subprocess
import sys

ODD = [
    None, True, 0, -1, 1.0, 2.5, 10**13, "", "1", "true", "web\n", "Not A Name", "\u00e9\x00",
    "\udcff", "x" * 300, [], ["a", "a"], [3], {}, {"unknown": 1}, "2027-01-01",
    "2027-01-01T10:00:00", "2027-01-01T10:00:00.5+02:00", "2027-13-01T10:00:00Z", "1:1\n",
]  # fmt: skip
TEXTS = ["web", "task-0123456789ab", "msg-0123456789abcdef", "0123456789abcdef" * 2, "1:1", "HUP"]
TIMES = ["2027-01-01T10:00:00Z", "2027-01-01T10:00:00.123456Z"]
EACH = 25


def sample(schema, chance, odd_share):
    """Return a value of the schema's shape, some of whose parts are odd or just out of bounds."""
    if chance.random() < odd_share:
        beyond = [schema[k] + step for k, step in (("minimum", -1), ("maximum", 1)) if k in schema]
        return chance.choice(ODD + beyond * 10)
    if "anyOf" in schema:
        return sample(chance.choice(schema["anyOf"]), chance, odd_share)
    if "enum" in schema:
        return chance.choice(schema["enum"])
    if "properties" in schema:
        required = schema.get("required", ())
        return {
            key: sample(field, chance, odd_share)
            for key, field in schema["properties"].items()
            if chance.random() < (1 - odd_share if key in required else 0.3)
        }
    least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
    match schema.get("type"):
        case "array":
            return [sample(schema["items"], chance, odd_share) for _ in range(chance.randint(1, 2))]
        case "string":
            return chance.choice(TIMES if "format" in schema else TEXTS)
        case "integer":
            return chance.choice([least, schema.get("maximum", least)])
        case kind:
            return {"boolean": chance.random() < 0.5, "number": least + 0.5}.get(kind, {})


def outcomes(is_light):
    from cotal import light

    assert not is_light or light.choose()
    from cotal import commands, revisions
    from cotal.models.base import problems
    from cotal.models.library import ValidationError

    def outcome(make):
        try:
            made = make()
        except ValidationError as error:
            return problems(error)
        if "\\udcff" in json.dumps(document := made.document()):
            return "pydantic cannot write this"
        return document, made.encode().decode(), made.model_dump_json(exclude_defaults=True)

    found, chance, asked_pydantic = {}, random.Random(1), None
    for odd_share in (0, 0.08):
        for side in ("output", "input"):
            for command in (*commands.ALL, *commands.FOR_AGENTS):
                digest = revisions.load(revisions.newest())[command.name][side]
                for _ in range(EACH):
                    value = sample(revisions.load_schema(digest), chance, odd_share)
                    text = json.dumps(value).encode()
                    if side == "output":
                        read = command.output.model_validate_json
                        made = outcome(lambda read=read, text=text: read(text, extra="ignore"))
                    elif isinstance(value, dict):
                        made = outcome(lambda kind=command.input, value=value: kind(**value))
                    found[f"{side} of {command.name}: {text}"] = made
                if command is commands.PS and asked_pydantic is None:
                    asked_pydantic = "pydantic" in sys.modules
    return found, asked_pydantic


def test_the_light_models_agree_with_pydantic():
    runs = [
        subprocess.Popen([sys.executable, "-P", __file__, kind], stdout=subprocess.PIPE)
        for kind in ("light", "full")
    ]
    (light, asked_pydantic), (full, _) = (json.loads(run.communicate()[0]) for run in runs)
    for case in full:
        assert light[case] == full[case], case
    refused = sum(isinstance(outcome, str) for outcome in full.values())
    assert len(full) / 10 < refused < len(full) * 9 / 10
    assert not asked_pydantic, "no valid answer to status or ps needs it"


if __name__ == "__main__":
    print(json.dumps(outcomes(sys.argv[1] == "light")))
