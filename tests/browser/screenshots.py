"""The pictures in the manual: `make screenshots`."""

from playwright.sync_api import expect

_ASSETS = "/assets/flights"


def take_screenshots(page, folder):
    """The example must have been built, and then skipped."""
    usual = page.viewport_size

    def visit(path, width, height, text):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(f"{_ASSETS}/{path}")
        expect(page.get_by_text(text).first).to_be_visible()
        # Graphs and plots are animated, and nothing says when they are at rest.
        page.wait_for_timeout(3000)

    page.get_by_role("button", name="Hide navigation").click()
    page.mouse.move(0, 0)

    # The graph is fitted to the window only when no zoom is remembered.
    page.evaluate("localStorage.removeItem('lineageGraphZoomLevel')")
    upstream = "view=lineage&lineageScope=upstream&lineageDepth=3"
    visit(f"marts/route_summary?{upstream}", 1660, 1000, "3 / 3 Passed")
    page.screenshot(path=folder / "graph.png")

    visit("marts/route_summary?view=events", 1600, 1400, "rocky/audit")
    # The audit trail names the machine, so the picture ends above it.
    audit = page.get_by_role("row").filter(has_text="rocky/audit").bounding_box()
    above = {"x": 0, "y": 0, "width": 1600, "height": audit["y"]}
    page.screenshot(path=folder / "skip.png", clip=above)

    visit("core/fct_flights?view=checks&checkDetail=unique_flight_id", 1280, 700, "failing_rows")
    page.screenshot(path=folder / "checks.png")
    page.set_viewport_size(usual)
