"""The model of a disk, and its reading of strace's lines, on cases whose answers are known."""

import random
import re

from storage.durability import trace
from storage.durability.disk import Disk, read_image, write_image


def flush(disk, path):
    node = disk.find(path)
    node.flush(node.latest)


def mixes(disk):
    seeded = random.Random(0)
    return [disk.mixed(seeded) for _ in range(100)]


def replayed(text, image=None):
    """A disk at /disk after these lines, which are strace's with paths and strings left readable."""

    def in_hexadecimal(match):
        return match[1] + "".join(f"\\x{byte:02x}" for byte in match[2].encode()) + match[3]

    disk = Disk(image)
    replay = trace.Replay(disk, "/disk", "/disk")
    text = re.sub(r'(")([^"]*)(")', in_hexadecimal, re.sub(r"(?<=\w)(<)([^>]*)(>)", in_hexadecimal, text))
    for event in trace.parse(text.strip().splitlines()):
        replay.apply(*event)
    return disk


def test_data_and_names_are_flushed_separately():
    disk = Disk()
    disk.create("named").write(0, b"lost")
    flush(disk, ".")
    disk.create("nameless").write(0, b"kept")
    flush(disk, "nameless")
    assert disk.live() == {"named": b"lost", "nameless": b"kept"}
    assert disk.only_flushed() == {"named": b""}
    assert disk.names_without_data() == {"named": b"", "nameless": b"kept"}


def test_a_new_folder_needs_a_flush_of_its_parent():
    disk = Disk()
    disk.mkdir("a/b")
    disk.create("a/b/file")
    flush(disk, "a/b")
    flush(disk, ".")
    assert disk.only_flushed() == {"a": None}
    flush(disk, "a")
    assert disk.only_flushed() == {"a": None, "a/b": None, "a/b/file": b""}


def test_a_rename_before_the_flush_can_leave_an_empty_file_and_never_none():
    disk = Disk({"file": b"old"})
    disk.create("draft").write(0, b"new")
    disk.rename("draft", "file")
    assert disk.only_flushed() == {"file": b"old"}
    assert disk.names_without_data() == {"file": b""}
    assert {image["file"] for image in mixes(disk)} == {b"old", b"", b"new"}


def test_links_share_their_data_and_a_removal_needs_a_flush():
    disk = Disk({"draft": b""})
    disk.link("draft", "file")
    flush(disk, ".")
    disk.find("draft").write(0, b"data")
    flush(disk, "file")
    disk.remove("draft")
    assert disk.only_flushed() == {"draft": b"data", "file": b"data"}
    flush(disk, ".")
    assert disk.only_flushed() == {"file": b"data"}


def test_a_move_loses_the_file_only_if_the_old_folder_alone_is_flushed():
    disk = Disk({"a": None, "b": None, "a/file": b"data"})
    disk.rename("a/file", "b/file")
    places = {("a/file" in image, "b/file" in image) for image in mixes(disk)}
    assert places == {(True, False), (True, True), (False, True)}
    flush(disk, "a")
    assert disk.only_flushed() == {"a": None, "b": None}


def test_a_flush_covers_what_came_before_it_and_counts_once_it_returns():
    begun = """
        1 openat(AT_FDCWD</disk>, "file", O_WRONLY) = 3</disk/file>
        1 write(3</disk/file>, "early", 5) = 5
        2 fsync(3</disk/file> <unfinished ...>
        1 write(3</disk/file>, " late", 5) = 5
    """
    assert replayed(begun, {"file": b""}).only_flushed() == {"file": b""}
    failed = replayed(begun + "2 <... fsync resumed>) = -1 EIO (Input/output error)", {"file": b""})
    assert failed.only_flushed() == {"file": b""}
    disk = replayed(begun + "2 <... fsync resumed>)     = 0", {"file": b""})
    assert (disk.only_flushed(), disk.live()) == ({"file": b"early"}, {"file": b"early late"})
    assert (disk.find("file").writers, disk.find("file").flushers) == ({1}, {2})


def test_short_writes_copied_descriptors_and_other_places():
    disk = replayed("""
        1 mkdir("/disk/a", 0777) = 0
        1 mkdir("/disk/b", 0777) = -1 EACCES (Permission denied)
        1 openat(AT_FDCWD</>, "/disk/a/x#1", O_RDWR|O_CREAT|O_EXCL, 0666) = 3</disk/a/x#1>
        1 writev(3</disk/a/x#1>, [{iov_base="a, ", iov_len=3}, {iov_base="b) = c", iov_len=6}], 2) = 5
        1 fcntl(3</disk/a/x#1>, F_DUPFD_CLOEXEC, 3) = 4</disk/a/x#1>
        1 write(4</disk/a/x#1>, "!", 1) = 1
        1 pwrite64(4</disk/a/x#1>, "A", 1, 0) = 1
        1 write(3<socket:[7]>, "elsewhere", 9) = 9
        1 linkat(AT_FDCWD</>, "/disk/a/x#1", AT_FDCWD</>, "/disk/x", 0) = 0
        1 unlinkat(5</disk/a>, "x#1", 0) = 0
        1 rmdir("a") = 0
        1 +++ exited with 0 +++
    """)
    assert disk.live() == {"x": b"A, b)!"}
    assert disk.only_flushed() == {}


def test_an_image_replaces_a_real_folder(tmp_path):
    (tmp_path / "stale").touch()
    image = {"a": None, "a/empty": None, "a/file": b"data", "a.b": b""}
    write_image(tmp_path, image)
    assert read_image(tmp_path) == Disk(image).only_flushed() == image
