"""Headless Chromium, for the web page."""

import os
import shutil
from contextlib import contextmanager

import pytest

from integration_tests.support.jobs import TOKEN, until

QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


class Browser:
    """It looks and clicks in one script each, since the page replaces its parts as they change."""

    def __init__(self, driver):
        self.driver = driver

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector
        )

    def sees(self, selector, text):
        return until(lambda: any(text in each for each in self.texts(selector)), 60)

    def click(self, selector):
        self.driver.execute_script("document.querySelector(arguments[0]).click()", selector)

    def press(self, *keys):
        from selenium.webdriver import ActionChains

        ActionChains(self.driver).send_keys(*keys).perform()

    def focused(self):
        """What a screen reader would call the control that has the keyboard."""
        return self.driver.execute_script("const e = document.activeElement; return e.ariaLabel ?? e.innerText")

    def tab_to(self, name):
        """The control must come within a page's worth of Tabs, and show that it has the keyboard."""
        for _ in range(60):
            self.press("\t")
            if self.focused().startswith(name):
                assert (
                    self.driver.execute_script("return getComputedStyle(document.activeElement).outlineStyle") != "none"
                )
                return
        raise AssertionError(f"The keyboard does not reach {name}")

    @contextmanager
    def as_phone(self):
        screen = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        try:
            yield
        finally:
            self.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def beyond_a_phone(self):
        """The elements that one would have to scroll sideways for."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > 360.5)"
            ".map(e => e.outerHTML.slice(0, 80))"
        )

    def sign_in(self, url, token=TOKEN):
        self.driver.get(url)
        self.driver.find_element("id", "token").send_keys(token + "\n")


@contextmanager
def chromium(folder):
    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("chromium and chromedriver are not on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = [
        *QUIET.split(),
        "disable-sync",
        "disable-dev-shm-usage",
        f"user-data-dir={folder}",
    ]
    for flag in [*flags, *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    # With the driver's path given, Selenium downloads and reports nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield Browser(chrome)
