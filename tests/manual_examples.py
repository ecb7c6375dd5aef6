"""Parse and run the code blocks of the manual. docs/architecture.md has the conventions."""

import re
import shlex
from pathlib import Path

import pytest
from commands import formulant

CODE_BLOCK = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def iter_code_blocks(page):
    """Yield each code block's first line number, fence tags and content."""
    text = page.read_text("utf-8")
    for match in CODE_BLOCK.finditer(text):
        content = re.sub(f"(?m)^{match[1]}", "", match[3])
        yield text.count("\n", 0, match.start(3)) + 1, match[2].split(), content


def parse_commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_command(words):
    assert words[0] == "formulant", f"Mark the block of `{shlex.join(words)}` as no-run."
    is_redirected = words[-2] == ">"
    result = formulant(*(words[1:-2] if is_redirected else words[1:]))
    assert result.status == 0, f"{shlex.join(words)}\n{result.err}"
    if is_redirected:
        Path(words[-1]).write_text(result.out, "utf-8")


def run_code_blocks(page, blocks):
    """Run `blocks` of `page` in the working directory, with shared Python variables."""
    variables = {"__name__": "__main__"}
    for line_number, tags, content in blocks:
        match tags:
            case []:
                pytest.fail(f"The block at line {line_number} names no language.")
            case ["sh"]:
                for words in parse_commands(content):
                    run_command(words)
            case ["python"]:
                exec(compile("\n" * (line_number - 1) + content, page, "exec"), variables)
            case [_, tag] if tag.startswith("file="):
                Path(tag.removeprefix("file=")).write_text(content, "utf-8")
            case _:
                assert tags[1:] in ([], ["no-run"]), f"Unknown tags at line {line_number}."
