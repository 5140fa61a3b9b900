"""Picks the manifest files under some paths of a commit, by the rules for a folder on disk."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, normpath

from headrace.analysis.manifests import Manifests, Problem, is_manifest_path, load_sources
from headrace.api.resource import Key
from headrace.gitops import kustomization
from headrace.gitops.tree import OutsideError, Tree

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# By git-crypt, Ansible Vault, age or SOPS. A Secret whose kind SOPS has left readable hides nothing of ours.
_ENCRYPTED = re.compile(
    rb'\A(\0GITCRYPT|\$ANSIBLE_VAULT;|age-encryption\.org/|-----BEGIN AGE )|^(kind|\s"kind"): "?ENC\[',
    re.MULTILINE,
)
# What a copy from a checkout without links, as on Windows, makes of one.
_LINK_AS_TEXT = re.compile(rb"(?!- )[^\n\0:#]{1,1000}\.(ya?ml|json)\s*", re.IGNORECASE)


@dataclass
class Selection:
    files: list[tuple[str, bytes]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Paths that the commit lacks. Git has no empty folders, so an emptied one is among them.
    missing: list[str] = field(default_factory=list)
    # Places that may hold manifests in a checkout, but that are not read.
    unread: list[str] = field(default_factory=list)
    # The files that a kustomization lists.
    listed: set[str] = field(default_factory=set)
    skipped: int = 0
    # After `load`: the objects that it left out as local-config.
    local: set[Key] = field(default_factory=set)

    def load(self, namespace: str) -> Manifests:
        loaded = load_sources(self.files, namespace)
        manifests = kustomization.as_built(loaded, self.listed)
        self.local = {each.key for each in loaded.entries} - {each.key for each in manifests.entries}
        manifests.problems += self.problems
        manifests.skipped += self.skipped
        return manifests


def select(tree: Tree, paths: Sequence[str], kustomize_for: str | None = None) -> Selection:
    """Given a GitSource's namespace, a kustomization decides what is read of its folder."""
    walk = _Walk(tree, kustomize_for)
    for path in paths:
        if not walk.visit(path.lstrip("/"), named=True):
            walk.found.missing.append(path)
    for path, content in zip(walk.wanted, tree.read(walk.wanted), strict=True):
        walk.keep(path, content)
    walk.look_into_volumes()
    return walk.found


@dataclass
class _Walk:
    tree: Tree
    namespace: str | None
    found: Selection = field(default_factory=Selection)
    wanted: list[str] = field(default_factory=list)
    _named: set[str] = field(default_factory=set)
    _seen: set[str] = field(default_factory=set)
    _volumes: list[str] = field(default_factory=list)
    # Below a kustomization that sets the namespace, those of its bases do not count.
    _has_namespace: bool = False

    def visit(self, path: str, *, named: bool) -> bool:
        """False if a path that was named is not there."""
        is_wanted = named or is_manifest_path(basename(path))
        if (real := self._reach(path, is_wanted=is_wanted)) is None:
            return True
        if not self.tree.exists(real):
            if named:
                return False
            self._cannot_read(path, "this link leads to nothing", is_wanted)
        elif self.tree.is_folder(real):
            self._enter(real)
        elif self._is_listing(path):
            self._follow(join(self.tree.resolve(dirname(path)), basename(path)), real)
        elif is_wanted:
            self._want(real, named=named)
        else:
            self.found.skipped += 1
        return True

    def keep(self, path: str, content: bytes) -> None:
        if content.startswith(_LFS_POINTER):
            # JSON in a folder is more often a pipeline's input than a manifest.
            is_wanted = path in self._named or not path.lower().endswith(".json")
            self._cannot_read(path, "this file is kept in Git LFS, which is not fetched", is_wanted)
        elif path in self.found.listed and kustomization.lacks_objects(content):
            self._report(path, "a kustomization lists this file, but it holds no Kubernetes object")
        elif _ENCRYPTED.search(content):
            self._cannot_read(path, "this file is encrypted, and is not read", path in self._named)
        elif _LINK_AS_TEXT.fullmatch(content):
            self._report(path, "this file holds only a path: commit it as a link, or remove it")
        else:
            self.found.files.append((path, content))

    def look_into_volumes(self) -> None:
        """Such a folder is for data, but its name also suits the Connections to volumes."""
        paths = [each for folder in self._volumes for each in self._yaml_in(folder) if each not in self._seen]
        for path, content in zip(paths, self.tree.read(paths) if paths else [], strict=True):
            if b"headrace.dev/" in content.replace(b"\0", b""):
                message = "a folder named volumes is not read: rename it, or add it to paths"
                self._cannot_read(path, message, is_wanted=False)

    def _yaml_in(self, folder: str) -> Iterator[str]:
        for child in self.tree.children(folder):
            if self.tree.is_folder(child):
                yield from self._yaml_in(child)
            elif child.lower().endswith((".yaml", ".yml")) and not self.tree.is_submodule(child):
                yield child

    def _report(self, path: str, message: str, *, is_error: bool = True) -> None:
        self.found.problems.append(Problem(path, 1, message, severity="Error" if is_error else "Warning"))

    def _cannot_read(self, path: str, message: str, is_wanted: bool) -> None:
        self.found.unread.append(path)
        self._report(path, message, is_error=is_wanted)

    def _reach(self, path: str, *, is_wanted: bool) -> str | None:
        """The path without links, or None if it leaves what the commit holds."""
        try:
            real = self.tree.resolve(path)
        except OutsideError:
            self._cannot_read(path, "this leads out of the repository, or round in a circle", is_wanted)
            return None
        if self.tree.is_submodule(real):
            what = "this is a submodule" if real == path else f"this leads into the submodule '{real}'"
            self._cannot_read(path, f"{what}, which is not fetched", is_wanted)
            return None
        return real

    def _is_new(self, path: str) -> bool:
        is_new = path not in self._seen
        self._seen.add(path)
        return is_new

    def _want(self, path: str, *, named: bool) -> None:
        if named:
            self._named.add(path)
        if self._is_new(path):
            self.wanted.append(path)

    def _enter(self, folder: str) -> None:
        if not self._is_new(folder):
            return
        listings = self._listings(folder)
        if len(listings) > 1:
            self._report(listings[1], f"its folder also has {basename(listings[0])}: keep only one")
            return
        # Hidden names and `volumes` are passed over, with all that is below them.
        searched = [
            each for each in self.tree.children(folder) if is_manifest_path(f"{basename(each)}/a.yaml")
        ]
        if not listings:
            self._volumes.append(join(folder, "volumes"))
        for child in listings or searched:
            if not self.visit(child, named=bool(listings)):
                self._report(child, "this link leads to nothing")

    def _is_listing(self, path: str) -> bool:
        return self.namespace is not None and basename(path) in kustomization.NAMES

    def _listings(self, folder: str) -> list[str]:
        return list(filter(self._is_listing, self.tree.children(folder)))

    def _follow(self, path: str, real: str) -> None:
        """A kustomization that is a link has the content of its target, and lists from where the link is."""
        if not self._is_new(f"{path}/"):
            return
        try:
            listing = kustomization.read_listing(self.tree.read([real])[0])
        except kustomization.KustomizationError as error:
            self._report(path, str(error))
            return
        is_overridden = self._has_namespace
        if listing.namespace not in (None, self.namespace) and not is_overridden:
            self._report(path, f"it sets another namespace than the GitSource's own, '{self.namespace}'")
            return
        self._has_namespace = is_overridden or listing.namespace is not None
        for number, resource in enumerate(listing.resources, 1):
            # Unlike the file system, kustomize takes `..` away before it follows links.
            if objection := self._take_listed(normpath(join(dirname(path), resource))):
                # The address of a remote base may hold a token.
                what = f"resource {number}" if ":" in resource else f"'{resource}'"
                self._report(path, f"{what} {objection}")
        self._has_namespace = is_overridden

    def _take_listed(self, path: str) -> str | None:
        """Says what is wrong with it, if so."""
        if (real := self._reach(path, is_wanted=True)) is None:
            return None
        if not self.tree.exists(real):
            return "is not in this repository"
        if self.tree.is_folder(real):
            if not self._listings(real):
                return "is a folder without a kustomization: add one, or list its files"
            self._enter(real)
        elif self._is_listing(path) or self._is_listing(real):
            return "is a kustomization: list its folder"
        else:
            self.found.listed.add(real)
            self._want(real, named=True)
        return None
