"""Operates the console's playground in a Playwright page."""


def enter_key(page, key):
    page.get_by_label("Gateway key").fill(key)
    page.keyboard.press("Enter")


def find_checkbox(page, name):
    return page.get_by_role("checkbox", name=name, exact=True)


def select_aliases(page, *names):
    for checkbox in page.get_by_role("checkbox").all():
        checkbox.set_checked(checkbox.get_attribute("value") in names)


def submit_form(page):
    page.get_by_role("button", name="Send").click()
    return page.locator("#results article")
