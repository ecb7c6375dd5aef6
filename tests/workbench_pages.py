"""Steps that a user takes on the workbench's pages."""

import shlex

from commands import formulant


def press_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).press("Enter")


def open_item(page, name):
    page.get_by_role("navigation").get_by_title(name, exact=True).press("Enter")


def get_field(scope, label):
    return scope.get_by_label(label, exact=True).locator("visible=true")


def paste_table(page, name, text):
    page.get_by_label("Paste from a spreadsheet").fill(text)
    page.get_by_label("Name of the table").fill(name)
    press_button(page, "Use these cells")


def open_action(page, label):
    """Open the form of an action on the current run, and return it."""
    press_button(page.get_by_role("group", name="Actions"), label)
    return page.get_by_role("form", name=label)


def download_file(page, scope, button_name):
    """Return the content of a download, once the page shows the command that writes it."""
    with page.expect_download() as download:
        press_button(scope, button_name)
    page.locator("#commands", has_text=f"--out={download.value.suggested_filename}").wait_for()
    return download.value.path().read_bytes()


def repeat_command(page, index, *options):
    """Run one of the commands that the page shows."""
    line = page.locator("#commands").text_content().splitlines()[index]
    result = formulant(*shlex.split(line)[1:], *options)
    assert result.status == 0, result.err
    return result
