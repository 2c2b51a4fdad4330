"""A workflow's inputs as Params."""

import json
from collections.abc import Iterator
from typing import Any

from airflow.sdk import Param
from msgspec import UNSET

from airflow_wf_provider.batches.fields import Field, fields_of
from airflow_wf_provider.engine.data.destination import fields_in
from airflow_wf_provider.model.workflow import Input
from airflow_wf_provider.operators import answers, form
from airflow_wf_provider.operators.source import Source

# Airflow would refuse a trigger at its first wrong Param, in JSON Schema's words, and knows neither prefixed names nor
# files; `reuse` lists every mistake instead. Draft 7 ignores whatever stands beside a `$ref`, and the form does not.
UNCHECKED = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$ref": "#/definitions/anything",
    "definitions": {"anything": {}},
}
ADVANCED, OPTIONS = "Inputs of single steps", "How to run"


def params_of(source: Source) -> dict[str, Param]:
    lacking = {one.name for one in lacking_inputs(source)}
    inputs = sorted(source.workflow.inputs, key=lambda one: (one.name not in lacking, not one.required, one.advanced))
    secret = source.secret_names
    params = {one.name: _input_param(one, source, one.name in secret, one.name in lacking) for one in inputs}
    params |= _option_params(source)
    # A real pipeline has hundreds of these, under which the options would be lost.
    return dict(sorted(params.items(), key=lambda item: item[1].schema.get("section") == ADVANCED))


def sheet_fields(source: Source) -> dict[str, Field]:
    """What a sample sheet may give, as `submit` learns it from the DAG's Params."""
    return fields_of({name: {"schema": param.schema} for name, param in params_of(source).items()})


def lacking_inputs(source: Source) -> list[Input]:
    """The inputs that whoever triggers a run must give."""
    supplied = source.defaults.keys() | _from_airflow(source)
    return [one for one in source.workflow.inputs if one.required and one.name not in supplied]


def _from_airflow(source: Source) -> set[str]:
    return {
        name for name, place in source.settings.secret_inputs.items() if place and (place.variable or place.conn_id)
    }


def _input_param(declared: Input, source: Source, is_secret: bool, is_lacking: bool) -> Param:
    default = None if is_secret else form.shown_default(declared, source.defaults)
    if default is None and not is_secret:
        default = form.template(declared, source.defaults)
    schema = _field(declared.schema, default)
    if not declared.required or (is_secret and not is_lacking):  # the form insists on a field that cannot be null
        schema["type"] = [*schema["type"], "null"]
    elif len(schema["type"]) == 1:
        schema["type"] = schema["type"][0]
    if is_secret:
        schema["format"] = "password"
    if declared.advanced and not declared.required:  # some versions of the form fold each section
        schema["section"] = ADVANCED
    # For sample sheets, which need the whole type.
    alias = f"{source.workflow.name}.{declared.name}"
    schema["input"] = {"schema": declared.schema, "required": is_lacking, "alias": alias}
    if column := source.settings.columns.get(declared.name):
        schema["input"]["column"] = column
    notes = [declared.doc.strip(), f"({declared.type})", *_hints(declared, schema, default, is_lacking)]
    if default not in (None, []) and not declared.required and not isinstance(default, bool):
        notes.append(_if_emptied(declared, source))
    return Param(default, " ".join(filter(None, notes)), schema=schema | UNCHECKED)


def _hints(declared: Input, field: dict[str, Any], default: Any, is_lacking: bool) -> Iterator[str]:
    if declared.schema.get("items", declared.schema).get("format") == "path":
        yield "A path on the site, a path from the dags folder, or a URL."
    if field.get("items", {}).get("type") == "string" and "examples" not in field:
        yield "One on each line."
    if field.get("format") == "multiline" and "string" not in answers.types_of(declared.schema):
        shape = answers.outline(declared.schema)
        yield f"As JSON: {shape}." if "{" in shape else "As JSON."
    if default is None and not is_lacking:
        yield "It may be left empty."


def _if_emptied(declared: Input, source: Source) -> str:
    value = form.when_emptied(source.workflow, declared)
    if value is UNSET and isinstance(declared.default, int | float | str):
        return f"If you empty it, it is {json.dumps(declared.default, ensure_ascii=False)}."
    if value is UNSET or (value is None and declared.default is None):
        return "If you empty it, it is not given."
    return "If you empty it, it has no value." if value is None else ""


def _field(schema: dict[str, Any], default: Any) -> dict[str, Any]:
    """An input's schema for the form, which goes by the first type, `format`, `items`, `enum` and `examples`."""
    types = answers.types_of(schema)
    if isinstance(default, bool):
        return {"type": ["boolean"]}
    if types == ["boolean"]:  # a switch cannot be left empty
        return {"type": ["string"], "enum": list(answers.TRUTHS)}
    if "enum" in schema:
        return {"type": ["string"], "enum": [choice for choice in schema["enum"] if choice is not None]}
    if answers.takes_lines(schema, None) and not isinstance(default, str):
        choices = {"examples": schema["items"]["enum"]} if "enum" in schema["items"] else {}
        return {"type": ["array"], "items": {"type": "string"}, **choices}
    is_json = not answers.is_text(schema) and (not types or bool({"array", "object"}.intersection(types)))
    if is_json or "\n" in (default or ""):  # a field of one line would drop the line breaks
        return {"type": ["string"], "format": "multiline"}
    return {"type": ["string"], **({"format": "path"} if schema.get("format") == "path" else {})}


def _destination(source: Source) -> dict[str, Any]:
    """For sample sheets, whose check needs the template and the defaults of its fields."""
    if not (template := source.settings.destination):
        return {}
    defaults = {one.name: one.default for one in source.workflow.inputs} | source.defaults
    names = [name for name in fields_in(template) if name in defaults and name not in source.secret_names]
    return {"destination": {"template": template, "defaults": json.loads(json.dumps({n: defaults[n] for n in names}))}}


def _option_params(source: Source) -> dict[str, Param]:
    def option(default: Any, title: str, description: str, **schema: Any) -> Param:
        return Param(default, description, schema=schema | {"title": title, "section": OPTIONS} | UNCHECKED)

    config, steps = source.config, [step.name for step in source.workflow.steps]
    site, _ = config.site(source.settings.site)
    options = {
        form.SITE: option(site, "Site", "Where the jobs run.", type="string", enum=list(config.sites)),
        form.REUSE: option(True, "Reuse", "Take the result of any job that has succeeded before.", type="boolean"),
        form.FORCE: option(
            None, "Run again", "Steps that run even if they could be reused.", type=["array", "null"], examples=steps
        ),
        form.PROJECT: option(
            None, "Project", "A label on the run and its jobs.", type=["string", "null"], **_destination(source)
        ),
    }
    if accounts := sorted({name for settings in config.sites.values() for name in settings.accounts}):
        options[form.ACCOUNT] = option(None, "Account", "Of the scheduler.", type=["string", "null"], enum=accounts)
    if cohort := source.settings.cohort:
        label = "A label on the run. Only a batch's runs join the cohort step."
        options[form.COHORT] = option(cohort.name, "Cohort", label, type=["string", "null"])
    return options
