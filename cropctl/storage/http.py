"""A folder on a web server, whose listing is the links on its index page."""

from collections.abc import Iterator
from html import unescape
from urllib.parse import quote, unquote, urljoin, urlsplit

from cropctl.storage.folder import AccessRefused, Entry
from cropctl.storage.remote import RemoteFolder, entry_of, map_concurrently


class HttpFolder(RemoteFolder):
    """Asks for each listed file's size and version, because an index page gives only its name."""

    def stat(self, name: str) -> Entry | None:
        try:
            info = self._request(name, lambda fs, path: fs.info(path))
        except FileNotFoundError:
            return None
        # fsspec calls everything a file. A server redirects a folder's URL to one that ends in a slash.
        is_index_page = info.get("url", "").endswith("/") and info.get("mimetype") == "text/html"
        return None if is_index_page else entry_of(name, info)

    def walk(self, under: str = "") -> Iterator[Entry]:
        return iter(map_concurrently(self._with_version, super().walk(under)))

    def _with_version(self, entry: Entry) -> Entry:
        try:
            return self.stat(entry.name) or entry
        except AccessRefused:  # it matters only if the file is read, and is reported then
            return entry

    def _children(self, folder: str) -> Iterator[tuple[Entry, bool]]:
        for name in sorted(self._linked_names(folder)):
            parts = name.split("/")
            if name.strip("/") and "." not in parts and ".." not in parts:
                is_folder = name.endswith("/")
                yield Entry(f"{folder}/{name}".strip("/"), 0, ""), is_folder

    def _linked_names(self, folder: str) -> set[str]:
        """Returns the names that a folder's page links to. Links are URLs, so `./a%20b.png` is `a b.png`."""
        top = unquote(urlsplit(self._path(folder)).path, errors="surrogateescape") + "/"
        names = set()
        for link in self._request(folder, lambda fs, path: fs.ls(path, detail=False)):
            # fsspec puts the page's URL before a relative link, and leaves its dots in.
            url = urlsplit(unescape(link))
            path = unquote(urljoin("/", url.path), errors="surrogateescape")
            if path.startswith(top) and not url.query:  # a query sorts the page
                names.add(path.removeprefix(top))
        return names

    def _path(self, name: str) -> str:
        return super()._path(quote(name, safe="/@:,=+!$&'()*;", errors="surrogateescape"))
