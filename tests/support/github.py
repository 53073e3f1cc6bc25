"""The part of GitHub's REST API that the runner uses, as documented."""

import itertools
import json
import re
from urllib.parse import parse_qs, urlencode, urlsplit

from support.server import Reply, Server


def reply(status, content, **headers):
    return Reply(status, json.dumps(content).encode(), {name.replace("_", "-"): v for name, v in headers.items()})


class FakeGitHub(Server):
    token = "ghp_NotARealToken"

    def __init__(self):
        super().__init__()
        # None for a workflow's token, which has no user.
        self.login = "bench-bot"
        self.can_write = True
        self.base_refs = {7: "main"}
        self.base_commits = {}
        self.commit_counts = {}
        # The runs of workflows, and for each run's id its artifacts.
        self.runs, self.artifacts = [], {}
        self.comments = []
        # For each method, the replies to give first, and whether the request is carried out all the same.
        self.faults = {"GET": [], "POST": [], "PATCH": []}
        self._ids = itertools.count(100)

    def add_comment(self, login, body):
        number = next(self._ids)
        self.comments.append({"id": number, "body": body, "user": {"login": login}, "html_url": f"comment-{number}"})
        return self.comments[-1]

    def answer(self, method, path, headers, body):
        if self.faults[method]:
            fault, is_carried_out = self.faults[method].pop(0)
            if is_carried_out:
                self._serve(method, path, headers, body)
            return fault
        return self._serve(method, path, headers, body)

    def _serve(self, method, path, headers, body):
        url = urlsplit(path)
        if not headers["User-Agent"] or headers["Accept"] != "application/vnd.github+json":
            return reply(400, {"message": "Bad headers"})
        is_public = "/actions/" in url.path and not url.path.endswith("/zip") and not headers["Authorization"]
        if headers["Authorization"] != f"Bearer {self.token}" and not is_public:
            return reply(401, {"message": "Bad credentials"})
        if (method != "GET" and not self.can_write) or (url.path == "/user" and not self.login):
            return reply(403, {"message": "Resource not accessible by integration"})
        if url.path == "/user":
            return reply(200, {"login": self.login})
        if url.path.startswith("/repos/pytorch/pytorch/actions/"):
            return self._actions(url.path, parse_qs(url.query))
        route = re.fullmatch(r"/(?:repos/pytorch/pytorch|repositories/1)/(\D+)(\d+)(/comments)?", url.path)
        if not route or (route[1] != "issues/comments/" and int(route[2]) not in self.base_refs):
            return reply(404, {"message": "Not Found"})
        if route[1] == "pulls/":
            number = int(route[2])
            base = {"ref": self.base_refs[number], "sha": self.base_commits.get(number)}
            return reply(200, {"base": base, "commits": self.commit_counts.get(number, 1)})
        if method == "GET":
            return self._page(route[2], parse_qs(url.query))
        text = json.loads(body)["body"]
        if len(text) > 65536:
            return reply(422, {"errors": [{"message": "body is too long (maximum is 65536 characters)"}]})
        if method == "POST":
            return reply(201, self.add_comment(self.login or "github-actions[bot]", text))
        comment = next(comment for comment in self.comments if comment["id"] == int(route[2]))
        comment["body"] = text
        return reply(200, comment)

    def _actions(self, path, query):
        """One entry to a page, so that paging is always tested."""
        kind, name, _ = path.split("/")[5:]
        if kind == "artifacts":
            artifact = next(own for listed in self.artifacts.values() for own in listed if own["id"] == int(name))
            return reply(410, {}) if artifact["expired"] else reply(302, {}, Location=artifact["stored_at"])
        runs = [run for run in self.runs if run["path"].endswith(name) and [run["head_sha"]] == query.get("head_sha")]
        key, found = (
            ("workflow_runs", runs) if kind == "workflows" else ("artifacts", self.artifacts.get(int(name), []))
        )
        page = int(query.get("page", [1])[0])
        following = f"{self.url}{path}?{urlencode({**query, 'page': [page + 1]}, doseq=True)}"
        link = {"Link": f'<{following}>; rel="next"'} if page < len(found) else {}
        return reply(200, {"total_count": len(found), key: found[page - 1 : page]}, **link)

    def _page(self, number, query):
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        following = f"{self.url}/repositories/1/issues/{number}/comments?per_page={size}&page={page + 1}"
        link = {"Link": f'<{following}>; rel="next"'} if page * size < len(self.comments) else {}
        return reply(200, self.comments[(page - 1) * size : page * size], **link)
