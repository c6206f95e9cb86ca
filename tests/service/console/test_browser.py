"""The officer's and the auditor's journeys in Chromium. One test, so that there is one browser under xdist too."""

import re
import zipfile

from playwright.sync_api import expect

from cenotaph import Erased, check_evidence

NOAH = "noah.brown@example.org"

# WCAG 2's ratio for each piece of text, against the nearest opaque background behind it.
LOWEST_CONTRAST = """() => {
  const parts = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => parts(colour).slice(0, 3).map((each) => each / 255)
    .map((each) => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
    .reduce((sum, each, n) => sum + each * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return parts(colour).length === 3 ? colour : behind(node.parentElement);
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim()))
    .map((node) => light(getComputedStyle(node).color) / light(behind(node)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


class Tab:
    def __init__(self, chromium, url):
        self.page, self.url, self.complaints = chromium.new_page(viewport={"width": 360, "height": 700}), url, []
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("request", lambda sent: sent.url.startswith(url) or self.complaints.append(sent.url))

    def sign_in(self, token):
        self.page.goto(f"{self.url}/console/sign-in")
        self.fill("Access token", token)
        self.press("button", "Sign in")

    def fill(self, label, text):
        self.page.get_by_label(label).fill(text)

    def press(self, role, name):
        with self.page.expect_navigation():
            self.page.get_by_role(role, name=name).first.press("Enter")

    def save(self, role, name):
        with self.page.expect_download() as download:
            self.page.get_by_role(role, name=name).press("Enter")
        return download.value.path()

    def shows(self, text):
        """The page also fits a phone, and can be read in light and in dark."""
        expect(self.page.get_by_role("main")).to_contain_text(text, timeout=60_000)
        self.page.wait_for_load_state()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for scheme in ("dark", "light"):
            self.page.emulate_media(color_scheme=scheme)
            assert self.page.evaluate(LOWEST_CONTRAST) >= 4.5


def officer_answers_a_request(tab, bank):
    tab.sign_in(bank.tokens["officer"])
    tab.shows("days late")
    tab.page.keyboard.press("Tab")
    expect(tab.page.get_by_role("link", name="Skip to the content")).to_have_css("outline-style", "solid")
    tab.page.keyboard.press("Enter")
    tab.page.keyboard.press("Tab")
    expect(tab.page.get_by_role("link", name="Record a request")).to_be_focused()
    tab.press("link", "Record a request")

    before = len(bank.store.privacy.requests.list())
    tab.fill("Subject", NOAH)
    tab.page.get_by_role("button", name="Record the request").dblclick()
    tab.shows("The request is recorded.")
    tab.page.reload()
    assert len(bank.store.privacy.requests.list()) == before + 1

    tab.press("link", "Export their data")
    tab.fill("Reason", "His request")
    assert b"savings account" in zipfile.ZipFile(tab.save("button", "Download the ZIP")).read("data.json")

    tab.press("link", "Cancel")
    tab.shows("What is held")
    tab.press("link", "Forget")
    tab.fill("Reason", "Art. 17 request")
    tab.fill("Mentions to redact", "Noah Brown")
    tab.press("button", "Preview")
    tab.shows("My rent to Noah Brown")
    tab.page.get_by_label("I understand").press("Space")
    tab.press("button", "Erase for good")
    tab.shows("Nothing has been done yet")
    return tab.page.url.rpartition("/")[2]


def colleague_approves(tab, bank, intent):
    tab.sign_in(bank.tokens["approver"])
    tab.page.locator(f"a[href$='{intent}']").press("Enter")
    tab.shows("It cannot be undone.")
    tab.fill("Reason", "Identity checked")
    tab.press("button", "Approve")
    tab.shows("Your decision is recorded.")


def test_an_officer_forgets_a_person_and_the_auditors_earlier_checkpoint_still_holds(chromium, service, bank):
    auditor, desk = Tab(chromium, service.url), Tab(chromium, service.url)
    auditor.sign_in(bank.tokens["auditor"])
    note, key = auditor.save("link", "Download the checkpoint"), auditor.page.inner_text("#verifier-key")

    colleague_approves(desk, bank, officer_answers_a_request(desk, bank))
    assert all(isinstance(event.data, Erased) for event in bank.store.read("billing-4107"))
    desk.sign_in(bank.tokens["officer"])
    desk.press("link", "Erasures")
    desk.press("link", re.compile(r"Erasure \d+"))
    desk.shows("Keys destroyed")
    certificate = desk.save("link", "JSON")
    assert check_evidence(certificate, key).statement.exports == 1

    auditor.fill("Your checkpoint", note.read_text())
    auditor.fill("Your verifier key", key)
    auditor.press("button", "Verify the log")
    auditor.shows("The log verifies, and extends your checkpoint")
    auditor.press("link", "Evidence")
    auditor.press("link", "Forget a person")
    auditor.shows("Completion")
    assert "noah" not in auditor.page.content().lower()
    assert check_evidence(auditor.save("link", "Certificate of erasure"), key).statement.exports == 1

    assert auditor.complaints + desk.complaints == []
