"""A model of a POSIX file system that remembers what has been flushed, and so knows what a power cut can leave.

A file's bytes are durable once a flush of that file has returned, and a folder's entries once a flush of that folder
has. A flush covers only what had happened when it began. An *image* is a whole tree: a dict from each relative path to
the file's bytes, or to None for a folder.
"""

import shutil
from pathlib import PurePosixPath


class Node:
    """A file or a folder, with every content that it has had: bytes, or a dict of nodes by their names."""

    def __init__(self, content):
        self.history = [content]
        self.flushed = 0
        self.writers, self.flushers = set(), set()

    @property
    def content(self):
        return self.history[-1]

    @property
    def latest(self):
        return len(self.history) - 1

    @property
    def is_folder(self):
        return isinstance(self.content, dict)

    def write(self, offset, data):
        old = self.content.ljust(offset, b"\0")
        self.history.append(old[:offset] + data + old[offset + len(data) :])

    def truncate(self, size):
        self.history.append(self.content[:size].ljust(size, b"\0"))

    def change_entries(self, changes):
        """Applies all the changes in one step. None removes a name."""
        self.history.append({name: node for name, node in (self.content | changes).items() if node})

    def flush(self, through):
        """Ends a flush that began when `latest` was `through`."""
        self.flushed = max(self.flushed, through)


class Disk:
    """Starts as `image`, all of it durable. Paths are relative to the root."""

    def __init__(self, image=None):
        self.root = Node({})
        self._nodes = [self.root]
        self._moves = []
        for path, data in sorted((image or {}).items()):
            self._add(path, {} if data is None else data)
        for node in self._nodes:
            node.flush(node.latest)

    def find(self, path):
        """The node that running programs see there, or None."""
        node = self.root
        for name in PurePosixPath(path).parts:
            node = node and node.content.get(name)
        return node

    def create(self, path):
        return self.find(path) or self._add(path, b"")

    def mkdir(self, path):
        for folder in [*reversed(PurePosixPath(path).parents), path]:
            if not self.find(folder):
                self._add(folder, {})

    def link(self, source, target):
        folder, name = self._entry(target)
        folder.change_entries({name: self.find(source)})

    def remove(self, path):
        folder, name = self._entry(path)
        folder.change_entries({name: None})

    def rename(self, source, target):
        (old_folder, old_name), (new_folder, new_name) = self._entry(source), self._entry(target)
        node = old_folder.content[old_name]
        if new_folder.content.get(new_name) is node:
            # POSIX leaves both names when they are links to one file.
            return
        if old_folder is new_folder:
            old_folder.change_entries({old_name: None, new_name: node})
            return
        old_folder.change_entries({old_name: None})
        new_folder.change_entries({new_name: node})
        self._moves.append((old_folder, old_folder.latest, new_folder, new_folder.latest))

    def live(self):
        """The image that running programs see."""
        return self._image(lambda node: node.latest)

    def only_flushed(self):
        """The image after a cut that drops all that was not flushed."""
        return self._image(lambda node: node.flushed)

    def names_without_data(self):
        """The image after a cut that keeps every name, and drops the bytes that were not flushed."""
        return self._image(lambda node: node.latest if node.is_folder else node.flushed)

    def mixed(self, random):
        """The image after a cut that keeps some of each file's and each folder's unflushed changes, in their order."""
        kept = {
            node: random.choice([node.flushed, node.latest, random.randint(node.flushed, node.latest)])
            for node in self._nodes
        }
        # File systems do not lose a file by writing back half of a rename unasked.
        while halves := [
            (new_folder, arrived)
            for old_folder, left, new_folder, arrived in self._moves
            if old_folder.flushed < left <= kept[old_folder] and kept[new_folder] < arrived
        ]:
            kept.update(halves)
        return self._image(kept.get)

    def _entry(self, path):
        path = PurePosixPath(path)
        return self.find(path.parent), path.name

    def _add(self, path, content):
        node = Node(content)
        self._nodes.append(node)
        folder, name = self._entry(path)
        folder.change_entries({name: node})
        return node

    def _image(self, step_of):
        image, folders = {}, [("", self.root)]
        while folders:
            prefix, folder = folders.pop()
            for name, node in folder.history[step_of(folder)].items():
                image[prefix + name] = None if node.is_folder else node.history[step_of(node)]
                if node.is_folder:
                    folders.append((f"{prefix}{name}/", node))
        return image


def read_image(root):
    return {str(path.relative_to(root)): None if path.is_dir() else path.read_bytes() for path in root.rglob("*")}


def write_image(root, image):
    """Replaces all that the real folder `root` holds."""
    shutil.rmtree(root)
    root.mkdir()
    for path, data in sorted(image.items()):
        if data is None:
            (root / path).mkdir()
        else:
            (root / path).write_bytes(data)
