"""The console in headless Chromium."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Locator, Page, expect

from .server import TOKEN, Server

PATIENCE_MS = 90_000


@contextmanager
def console(browser: Browser, server: Server) -> Iterator[Page]:
    """Past the token prompt. It may throw nothing, and ask no other server for anything."""
    expect.set_options(timeout=PATIENCE_MS)
    errors: list[Exception] = []
    addresses: list[str] = []
    with browser.new_context(base_url=server.url) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto("/#/dashboards")
        page.get_by_label("Token").fill(TOKEN)
        with page.expect_response("**/v1/dashboards"):
            page.keyboard.press("Enter")
        yield page
    assert errors == []
    assert [a for a in addresses if not a.removeprefix("blob:").startswith(server.url)] == []


def go(page: Page, title: str) -> None:
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=title).click()


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def run(page: Page, sql: str) -> None:
    # `fill` selects in the DOM, which a newly opened editor may undo, and then adds to its draft.
    page.get_by_role("textbox", name="SQL").press("ControlOrMeta+a")
    page.keyboard.insert_text(sql)
    with page.expect_response("**/v1/sql"):
        page.keyboard.press("Control+Enter")
    expect(button(page, "Cancel")).to_be_hidden()


def cells(page: Page) -> Locator:
    return page.get_by_role("group", name="Rows").get_by_role("cell")


def figure(page: Page, label: str) -> Locator:
    return page.locator(".figures > div").filter(has_text=label).locator("dd")
