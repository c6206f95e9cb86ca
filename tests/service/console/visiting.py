"""The console without a browser: a session, and pages read for their text, links and forms."""

from html.parser import HTMLParser


class Seen(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.path = response, response.status_code, response.url.path
        self.tags, self.links, self.forms, self._words = [], [], {}, []
        self.feed(response.text)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.tags.append((tag, given))
        self._words.append("" if tag in ("bdi", "mark") else " ")
        if tag == "a":
            self.links.append(given["href"])
        elif tag == "form":
            self._form = self.forms[given["action"]] = {}
        elif given.get("type") == "hidden":
            self._form[given["name"]] = given["value"]

    def handle_endtag(self, tag):
        self._words.append(" " if tag == "strong" else "")

    def handle_data(self, data):
        self._words.append(data)

    def value(self, name):
        return next(given["value"] for _, given in self.tags if given.get("name") == name)

    def next_page(self):
        return next((self.path + given["href"] for _, given in self.tags if given.get("rel") == "next"), None)


class Visitor:
    def __init__(self, service, token):
        self.http = service.http()
        self.http.follow_redirects = True
        self.page = Seen(self.http.post("/console/sign-in", data={"token": token}))
        self.root = "/".join(self.page.path.split("/")[:3])

    def open(self, path):
        self.page = Seen(self.http.get(path if path.startswith("/") else f"{self.root}/{path}"))
        return self.page

    def form(self, **fields):
        """The address and fields of the page's last form."""
        action, hidden = list(self.page.forms.items())[-1]
        return action, hidden | fields

    def post(self, action, fields):
        response = self.http.post(action, data=fields)
        if "content-disposition" in response.headers:
            return response
        self.page = Seen(response)
        return self.page

    def send(self, **fields):
        return self.post(*self.form(**fields))

    def look_up(self, identifier):
        self.open("subjects")
        return self.send(subject=identifier)

    def preview(self, identifier, **fields):
        self.open(f"{self.look_up(identifier).path}/forget")
        return self.send(**{"reason": "Art. 17"} | fields)

    def forget(self, identifier, **fields):
        self.preview(identifier, **fields)
        return self.send(understood="yes")
