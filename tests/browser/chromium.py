"""The system's Chromium, able to reach one server and nothing else."""

import os
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_TIMEOUT_MS = 300_000
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    # Routes see only the pages' requests. This covers the browser's own.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def page_on(url):
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "no Chromium: `apt-get install chromium`, or name one in $CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        context = browser.new_context(
            base_url=url,
            viewport={"width": 1440, "height": 900},
            locale="en-US",
            timezone_id="UTC",
            service_workers="block",
        )
        context.route(re.compile(f"^(?!{re.escape(url)}/)"), lambda route: route.abort())
        context.set_default_timeout(_TIMEOUT_MS)
        expect.set_options(timeout=_TIMEOUT_MS)
        page = context.new_page()
        invitation = page.get_by_role("dialog").filter(has_text="Join the Dagster community")
        # It can come up behind another dialog, where no pointer reaches it.
        skip = invitation.get_by_role("button", name="Skip")
        page.add_locator_handler(invitation, lambda: skip.dispatch_event("click"))
        try:
            yield page
        finally:
            browser.close()
