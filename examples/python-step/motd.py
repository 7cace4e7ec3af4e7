"""A step that writes a message of the day from a template and /etc/os-release."""

import json
import posixpath
import shlex
from dataclasses import dataclass
from string import Template

import wit
from componentize_py_types import Err
from wit.imports.bootwright.step_v0_1 import fs, step
from wit.imports.bootwright.step_v0_1.types import Error, ErrorKind, GrantSet

CONFIG_SCHEMA = {
    "description": "Writes a message of the day.",
    "type": "object",
    "additionalProperties": False,
    "required": ["path", "template"],
    "properties": {
        "path": {"type": "string", "format": "path", "description": "The file to write."},
        "template": {
            "type": "string",
            "description": "Text in which `$HOSTNAME` and os-release's names are filled in.",
        },
        "os-release": {"type": "string", "format": "path", "default": "/etc/os-release", "description": "Its path."},
    },
}
OUTPUTS_SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "description": "What the file says."}}}


@dataclass(frozen=True)
class Config:
    path: str
    template: Template
    os_release: str

    @classmethod
    def parse(cls, text: str) -> "Config":
        """The host has checked the text against the schema."""
        given = json.loads(text)
        template = Template(given["template"])
        if not template.is_valid():
            raise Err(Error(ErrorKind.INVALID, "template: a `$` starts no name. Write `$$` for a dollar sign"))
        return cls(absolute(given["path"]), template, absolute(given.get("os-release", "/etc/os-release")))


def absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(step.current().directory, path))


def read_assignments(path: str) -> dict[str, str]:
    content = fs.read(path)
    try:
        words = shlex.split(content.decode().removeprefix("\ufeff"), comments=True)
    except ValueError as cause:
        raise Err(Error(ErrorKind.FAILED, f"{path} is malformed: {cause}")) from cause
    return {name: value for name, _, value in (word.partition("=") for word in words)}


@wit.guest
class Motd(wit.WorldExports):
    def describe(self) -> wit.Description:
        return wit.Description("motd", "0.1.0", json.dumps(CONFIG_SCHEMA), json.dumps(OUTPUTS_SCHEMA))

    def grants(self, config: str) -> GrantSet:
        wanted = Config.parse(config)
        return GrantSet(
            read=[wanted.os_release],
            write=[wanted.path],
            run=[],
            service=[],
            http=[],
            mount=[],
            format=[],
            network=False,
            unconfined=False,
        )

    def run(self, config: str) -> wit.Outcome:
        wanted = Config.parse(config)
        values = read_assignments(wanted.os_release) | {"HOSTNAME": step.current().hostname}
        try:
            text = wanted.template.substitute(values)
        except KeyError as name:
            raise Err(Error(ErrorKind.FAILED, f"template: {wanted.os_release} has no {name}")) from name
        fs.write([fs.NewFile(wanted.path, fs.Content_Bytes(text.encode()), fs.Attributes(mode=None, owner=None))])
        return wit.Outcome_Done(json.dumps({"text": text}))
