"""`sandpool image import` on images of every form, and on hostile ones."""
import gzip
import json
import os
import random
import re
import shutil
import signal
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from command_line import after_mounts, running, sandpool
from harness import BUILD, PATIENCE, descendants, is_alive, need_program, need_root, wait_until
from images import (HOST, PACKERS, TIME, Layout, blob_path, built_for, digest, docker_25_save,
                    docker_save, entry, file, folder, hard_link, link, oci, tagged, tar, tar_of)

LOWER = tar(folder("etc"), file("etc/kept", "1"), file("etc/gone", "1"), file("etc/changed", "1"))
UPPER = tar(file("etc/.wh.gone"), file("./etc/changed", "2"))
MERGED = {"etc": None, "etc/kept": "1", "etc/changed": "2"}
FOREIGN = "s390x" if HOST != "s390x" else "amd64"


def contents(root):
    """{path: a file's text, "-> " and a link's target, or None for a folder}"""
    def describe(path):
        if path.is_symlink():
            return f"-> {os.readlink(path)}"
        return None if path.is_dir() else path.read_text()
    return {str(path.relative_to(root)): describe(path) for parent, folders, files in os.walk(root)
            for name in folders + files if (path := Path(parent, name)).name != ".sandpool-image"}


class Importer:
    def __init__(self, place):
        self.place, self.root = place, place / "roots/new"
        self.root.parent.mkdir()

    def run(self, image, *flags, **options):
        if not isinstance(image, Path):
            data = image.archive() if isinstance(image, Layout) else image
            (image := self.place / "image.tar").write_bytes(data)
        shutil.rmtree(self.root, ignore_errors=True)
        self.done = sandpool("image", "import", image, self.root, *flags, **options)
        self.log = self.done.stderr.decode()
        return self.done.returncode

    def tree(self, image, *flags, **options):
        assert self.run(image, *flags, **options) == 0, self.log
        assert os.listdir(self.root.parent) == ["new"]
        return contents(self.root)

    def refusal(self, image, *flags, **options):
        assert self.run(image, *flags, **options) == 1, self.log
        assert (os.listdir(self.root.parent), self.done.stdout) == ([], b"")
        return self.log


@pytest.fixture
def importer(tmp_path):
    return Importer(tmp_path)


@pytest.fixture
def outside(tmp_path):
    """A folder of the host's, which must end as it began."""
    (place := tmp_path / "outside").mkdir()
    (place / "secret").write_text("secret")
    before = place.stat().st_mtime_ns, (place / "secret").stat().st_ctime_ns
    yield place
    assert contents(place) == {"secret": "secret"}
    assert (place.stat().st_mtime_ns, (place / "secret").stat().st_ctime_ns) == before


@pytest.mark.parametrize("packer", PACKERS)
def test_every_form_gives_the_same_root(importer, tmp_path, packer):
    layers = LOWER, UPPER, tar(), b"", UPPER
    layout = oci(*layers, packer=packer)
    assert importer.tree(layout.write(tmp_path / "layout")) == MERGED
    for archive in layout.archive(), docker_save(*layers), docker_25_save(*layers):
        assert importer.tree(PACKERS[packer](archive)) == MERGED
    assert importer.tree(Path("-"), input=PACKERS[packer](archive)) == MERGED
    assert importer.tree(tar_of(tmp_path / "layout")) == MERGED


def test_the_manifest_and_the_settings(importer):
    layout = Layout("sha512")
    layout.listing(tagged(layout.image(
        tar(file("opt/js/node", mode=0o755), file("bin/bash", mode=0o755), file("tmp/x"),
            link(".sandpool-image", "/opt/forged")),
        env=["PATH=/opt/js", "UNSET", "A=é=\n"]), "v1"))
    layout.files["index.json"] = b"\xef\xbb\xbf" + layout.files["index.json"] + b"\r\n"
    assert "opt/forged" not in importer.tree(layout)
    manifest = json.loads((importer.root / ".sandpool-image").read_text())
    assert (manifest["format"], manifest["env"]) == (1, ["PATH=/opt/js", "A=é=\n"])
    assert manifest["image"] == {"name": "v1", "id": layout.config["digest"]}
    assert importer.done.stdout.decode() == f"[pool.node]\nruntime = node\nroot = {importer.root}\n"
    assert "own /tmp, which hides" in importer.log

    importer.tree(layout, "--runtime", "python", "--pool", "mine")
    assert importer.done.stdout.startswith(b"[pool.mine]\nruntime = python\n")
    assert "python3 is not on the image's PATH" in importer.log
    importer.tree(oci(tar(file("lib/ld-musl-x.so.1"), file("bin/sh", mode=0o755),
                          file("usr/bin/python3", mode=0o755))))
    assert importer.done.stdout.endswith(b"command = sh {file}\n") and "musl" in importer.log


def test_whiteouts_hide_only_what_is_beneath(importer):
    lower = tar(*map(file, ("a/old", "a/deep/old", "a/gone/old", "b/x/old", "c", "d/old", "e")))
    upper = tar(file("a/early"), file("a/deep/new"), file("a/.wh..wh..opq"), file("a/late"),
                file(".wh.b"), folder("c"), file("d", "now a file"), file("e", "again"),
                file(".wh.e"), file("none/.wh.thing"), file(".wh..wh.plnk/1"))
    assert importer.tree(oci(lower, upper)) == {
        "a": None, "a/early": "", "a/deep": None, "a/deep/new": "", "a/late": "", "c": None,
        "d": "now a file", "e": "again"}
    assert importer.tree(oci(lower, tar(file("new"), file(".wh..wh..opq")))) == {"new": ""}


def test_links_mean_what_they_will_in_a_sandbox(importer):
    lower = tar(file("usr/lib/old"), link("lib", "/usr/lib"), link("run", "../../var/run"),
                file("usr/lib/kept", "k"), link("was", "usr"), file("one", "1"),
                hard_link("two", "one"), link("conf", "/usr/lib/kept"))
    upper = tar(file("lib/new", "n"), file("lib/.wh.old"), file("run/pid"), folder("was"),
                hard_link("same", "/lib/new"), file("one", "changed"), file("conf", "own"))
    assert importer.tree(oci(lower, upper)) == {
        "usr": None, "usr/lib": None, "usr/lib/kept": "k", "usr/lib/new": "n", "same": "n",
        "lib": "-> /usr/lib", "run": "-> ../../var/run", "var": None, "var/run": None,
        "var/run/pid": "", "was": None, "one": "changed", "two": "1", "conf": "own"}
    assert (importer.root / "same").samefile(importer.root / "usr/lib/new")


def test_no_link_of_an_image_leads_outside(importer, outside):
    up = "../" * 20 + str(outside)
    tree = importer.tree(oci(
        tar(link("a", outside), link("b", up), link("c", outside / "secret")),
        tar(file("a/.wh.secret"), file("b/.wh..wh..opq")),
        tar(file("a/secret", "a"), file("b/b", "b"), file("c", "c"), file(f"{outside}/third"))))
    assert [tree[f"{outside}/{name}"[1:]] for name in ("secret", "b", "third")] == ["a", "b", ""]
    for target in outside / "secret", f"{up}/secret", "a/secret":
        assert "not a file of the image" in importer.refusal(
            oci(tar(link("a", outside), hard_link("mine", target))))
    assert "leads out of the image" in importer.refusal(oci(tar(file(f"{up}/secret", "x"))))


def test_no_file_of_a_layout_leads_outside(importer, outside, tmp_path):
    layout = oci(LOWER)
    place = layout.write(tmp_path / "layout")
    blob = place / blob_path(layout.layers[0])
    blob.rename(tmp_path / "elsewhere")
    blob.symlink_to(tmp_path / "elsewhere")
    assert "leads out of the image" in importer.refusal(place)
    blob.unlink()
    os.mkfifo(blob)
    assert "not a plain file" in importer.refusal(place)
    (place / "manifest.json").write_text('[{"Config": "../outside/secret"}]')
    assert "leads out of the image" in importer.refusal(place)
    assert "leads out of the archive" in importer.refusal(tar(link("index.json", "../secret")))
    assert "neither SHA-256" in importer.refusal(
        Layout().listing({"digest": "sha256:../../../outside/secret"}))


def test_what_is_special_is_made_plain(importer):
    tree = importer.tree(oci(tar(
        entry("disk", tarfile.BLKTYPE, devmajor=8), entry("whiteout", tarfile.CHRTYPE),
        entry("fifo", tarfile.FIFOTYPE), hard_link("fifo2", "fifo"), folder("closed", mode=0),
        file("closed/su", mode=0o6700, uid=7), file("closed/shadow", mode=0),
        folder("open", mode=0o3777), file("open/all", mode=0o666, pax_headers={
            "SCHILY.xattr.user.overlay.redirect": "/", "SCHILY.xattr.trusted.overlay.opaque": "y"}),
    )), umask=0o077)
    found = {name: (importer.root / name).stat() for name in tree}
    assert {name: stat.S_IMODE(info.st_mode) for name, info in found.items()} == {
        "closed": 0o755, "closed/su": 0o755, "closed/shadow": 0o644, "open": 0o755,
        "open/all": 0o644}
    assert {(info.st_uid, info.st_mtime) for info in found.values()} == {(os.geteuid(), TIME)}
    assert os.listxattr(importer.root / "open/all") == []
    assert re.findall(r"(must|bit|left out): (\d)", importer.log) == [
        ("must", "2"), ("bit", "1"), ("left out", "4")]


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_names_are_kept_as_bytes(importer, form):
    names = ["\u00e9", "e\u0301", os.fsdecode(b"\xff"), "a\nb", "ő" * 120]
    layer = tar(*(file(name) for name in names), link("l", names[1]), hard_link("h", names[4]),
                format=form)
    assert importer.tree(oci(layer), env={"LANG": "C.UTF-8"}) == {
        **dict.fromkeys(names, ""), "l": f"-> {names[1]}", "h": ""}


def two_tags():
    layout = Layout()
    first = layout.image(tar(file("first")))
    return layout.listing(tagged(first, "docker.io/library/app:latest"), tagged(first, "alias"),
                          tagged(layout.image(tar(file("second"))), "app:2"))


def test_several_images_need_a_tag(importer):
    layout = two_tags()
    second = layout.config["digest"]
    assert re.search(rf"--tag: app:latest \(sha256:\w+\), app:2 \({second[:19]}\)\n",
                     importer.refusal(layout))
    assert "the tags are: app:latest, alias, app:2" in importer.refusal(layout, "--tag", "ap")
    for tag, name in (("app", "first"), ("alias", "first"), ("docker.io/library/app:2", "second"),
                      (second[:19], "second"), (layout.manifest["digest"], "second")):
        assert importer.tree(layout, "--tag", tag) == {name: ""}


def test_this_hosts_platform_is_chosen(importer):
    layout = Layout()
    foreign = layout.image(tar(file("foreign")), architecture=FOREIGN)
    others = [built_for(foreign, FOREIGN), built_for(foreign, HOST, "windows"),
              built_for(layout.image(b"{}"), "unknown", "unknown")]
    newer = built_for(layout.image(tar(file("newer")), variant="v3"), HOST)
    ours = built_for(layout.image(tar(file("ours"))), HOST)
    unsaved = built_for({"digest": digest(b"")}, HOST)
    layout.listing(layout.index(*others, unsaved, newer, ours))
    assert importer.tree(layout) == {"ours": ""}
    assert f"for linux/{FOREIGN}, windows/{HOST}, and this host is linux/{HOST}" in (
        importer.refusal(layout.listing(layout.index(*others))))
    assert "is missing" in importer.refusal(layout.listing(layout.index(*others, unsaved)))
    assert f"for linux/{FOREIGN}," in importer.refusal(docker_save(LOWER, architecture=FOREIGN))


@pytest.mark.parametrize("part", ["manifest", "config", "layer", "diff_id", "saved",
                                  "saved config"])
def test_each_digest_is_verified(importer, part):
    image = oci(LOWER, packer="", env=["A=1"])
    if part == "diff_id":
        image = oci(LOWER, rootfs={"diff_ids": [digest(UPPER)]})
    elif part == "saved":
        image = docker_save(tar(file("a", "right"))).replace(b"right", b"wrong")
    elif part == "saved config":
        image = docker_save(LOWER, env=["A=1"]).replace(b"A=1", b"A=2")
    elif part == "layer":
        image = oci(LOWER)
        image.files[blob_path(image.layers[0])] = gzip.compress(LOWER, 9)
    else:
        image.files[blob_path(getattr(image, part))] += b" "
    assert "does not match its digest" in importer.refusal(image)


def without_layer():
    layout = oci(LOWER)
    del layout.files[blob_path(layout.layers[0])]
    return layout


def endless_indexes(width):
    layout = oci(LOWER)
    top = layout.manifest
    for _ in range(4 if width > 1 else 9):
        top = layout.index(*[top] * width)
    return layout.listing(top)


BAD_IMAGES = {
    "as a tar": lambda: b"text, and no archive\n" * 99,
    "`docker export`": lambda: LOWER,
    "no index.json": lambda: b"",
    "cannot read the archive": lambda: docker_save(LOWER)[:5000],
    "out of the archive": lambda: gzip.compress(
        docker_save(tar(file("a", random.Random(1).randbytes(400000)))))[:300000],
    "cannot unpack /a": lambda: oci(tar(file("a", "x" * 9000))[:3000]),
    "more than once": lambda: gzip.compress(gzip.compress(docker_save(LOWER))),
    "index.json is not JSON": lambda: tar(file("index.json", "{")),
    "4 MiB": lambda: tar(file("index.json", " " * (5 << 20))),
    "lists no image": lambda: tar(file("index.json", '{"manifests": null}')),
    "is missing": without_layer,
    "1 layers, and its config 0": lambda: oci(LOWER, rootfs={"diff_ids": []}),
    "no SHA-256 or SHA-512 digest": lambda: docker_save(LOWER, rootfs={}),
    "512 layers": lambda: oci(*[b""] * 513, packer=""),
    "more than 4 deep": lambda: endless_indexes(1),
    "4096 manifests": lambda: endless_indexes(200),
    "not NAME=VALUE": lambda: oci(LOWER, env=["A=\0"]),
    "64 KiB": lambda: oci(LOWER, env=["A=" + "x" * 70000]),
    "names no file": lambda: oci(LOWER, tar(file("etc/.wh..."))),
    "Too many levels": lambda: oci(tar(link("a", "a"), file("a/b"))),
    "Not a directory": lambda: oci(tar(file("a"), file("a/b"))),
    "too deep": lambda: oci(tar(folder("d/" * 200), link("l", "d/" * 200), file("l/" + "d/" * 99))),
    r"../\x1b[2J\x0aforged": lambda: oci(tar(file("../\x1b[2J\nforged"))),
}


@pytest.mark.parametrize("words", BAD_IMAGES)
def test_a_bad_image_is_refused_with_the_cause_and_leaves_nothing(importer, words):
    log = importer.refusal(BAD_IMAGES[words]())
    assert words in log and log.count("\n") == 1


def test_a_bomb_meets_a_bound(importer, tmp_path):
    zeros = bytes(2 << 20)
    with (tmp_path / "holes").open("wb") as holes:
        holes.write(b"start")
        holes.truncate(len(zeros))
    sparse = subprocess.check_output(["tar", "-cS", "-C", tmp_path, "holes"])
    assert len(sparse) < 1 << 20
    for image in (oci(tar(file("a", zeros))), oci(LOWER + zeros), oci(sparse),
                  gzip.compress(tar(file("junk", zeros))),
                  gzip.compress(tar(*[file("junk", pax_headers={"comment": "x" * 500000})] * 3))):
        assert "more than 1MiB; if you expect that, raise --max-size" in importer.refusal(
            image, "--max-size", "1MiB")
    assert importer.tree(oci(sparse)) == {"holes": "start".ljust(len(zeros), "\0")}

    twenty = [file(str(number)) for number in range(20)]
    assert len(importer.tree(oci(tar(*twenty)), "--max-entries", "20")) == 20
    for layer in (tar(*twenty, file("more")), tar(file("a/" * 30 + "deep")),
                  tar(*twenty[:10], *[file(".wh..wh..opq")] * 3)):
        assert "raise --max-entries" in importer.refusal(oci(layer), "--max-entries", "20")


def test_an_import_stops_short_of_filling_the_disk(importer):
    small_disk = after_mounts(f"mount -t tmpfs -o size=4m none {importer.root.parent}")
    assert "would fill the disk" in importer.refusal(oci(tar(file("a", bytes(4000 << 10)))),
                                                     wrapper=small_disk)


def test_an_import_replaces_nothing(importer, tmp_path):
    importer.tree(oci(LOWER, UPPER))
    (tmp_path / "link").symlink_to(importer.root)
    for place in importer.root, importer.root / "etc/kept", tmp_path / "link":
        done = sandpool("image", "import", "-", place, input=docker_save(tar(file("other"))))
        assert done.returncode == 1 and b"in the way" in done.stderr
    assert contents(importer.root) == MERGED
    (tmp_path / "empty").mkdir()
    assert sandpool("image", "import", "-", tmp_path / "empty", input=b"").returncode == 1
    assert (tmp_path / "empty").is_dir()


@pytest.mark.parametrize("args, words", [
    (["import", "only"], "IMAGE DIR"), (["import", "a", "b", "--package", "x"], "image build"),
    (["build", "a", "--tag", "x"], "image import"),
    (["import", "a", "b", "--max-size", "x"], "MiB")])
def test_a_misused_command_says_so(tmp_path, args, words):
    done = sandpool("image", *args, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr.decode()


def confined_unpacker(process):
    """Waits until it has entered its jail, where it waits for input. Returns its /proc folder."""
    own = re.search(r"Seccomp_filters:.*", Path("/proc/self/status").read_text())[0]
    place = Path(f"/proc/{wait_until(lambda: descendants(process.pid), 'the unpacker')[0]}")
    wait_until(lambda: own not in (place / "status").read_text(), "its filter")
    return place


def test_the_unpacker_is_in_its_jail_before_it_reads(importer):
    need_root("to look into a process that is not dumpable")
    with running("image", "import", "-", importer.root, stdin=subprocess.PIPE,
                 env={"TOKEN": "precious"}) as process:
        unpacker = confined_unpacker(process)
        draft, = importer.root.parent.iterdir()
        assert (unpacker / "root").samefile(draft) and stat.S_IMODE(draft.stat().st_mode) == 0o700
        status = (unpacker / "status").read_text()
        assert re.findall(r"(?:CapPrm|CapEff|NoNewPrivs|Seccomp):\s0*(\d)\n", status) == [*"0012"]
        assert not [fd for fd in (unpacker / "fd").iterdir() if fd.is_dir()]
        assert b"precious" not in (unpacker / "environ").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_import_that_is_stopped_leaves_no_root_and_can_be_made_again(importer, number):
    with running("image", "import", "-", importer.root, stdin=subprocess.PIPE) as process:
        unpacker = confined_unpacker(process)
        draft, = importer.root.parent.iterdir()
        (draft / "half").mkdir()
        assert importer.run(oci(LOWER)) == 1 and "another command is making" in importer.log
        process.send_signal(number)
        assert process.wait(PATIENCE) == (1 if number == signal.SIGINT else -number)
        wait_until(lambda: not is_alive(int(unpacker.name)), "the unpacker to end")
    assert list(importer.root.parent.iterdir()) == [draft] * (number == signal.SIGKILL)
    assert importer.tree(oci(LOWER, UPPER)) == MERGED


@pytest.mark.unsanitized
def test_an_ordinary_user_can_import():
    need_root("to act as another user")
    with tempfile.TemporaryDirectory(prefix="sandpool-test-") as name:
        for program in "bin/sandpool", "libexec/sandpool/sandpool-unpack":
            Path(name, program).parent.mkdir(parents=True)
            shutil.copy(BUILD / program, Path(name, program))
        os.chown(name, 12345, 12345)
        layer = tar(folder("closed", mode=0), file("closed/a", "a", mode=0), link("up", ".."),
                    hard_link("up/b", "closed/a"))
        subprocess.run([f"{name}/bin/sandpool", "image", "import", "-", f"{name}/root"], check=True,
                       input=docker_save(layer), user=12345, group=12345, extra_groups=[])
        assert contents(Path(name, "root")) == {"closed": None, "closed/a": "a", "up": "-> ..",
                                                "b": "a"}


def random_layer(chance):
    """As an engine writes one: in order, and with the folders that its files are in."""
    def fill(prefix, depth):
        if prefix and chance.random() < 0.2:
            yield file(f"{prefix}.wh..wh..opq")
        for name in sorted(chance.sample("abcd", 3)):
            kind = chance.randrange(6 if depth else 3)
            if kind >= 3:
                yield folder(prefix + name)
                yield from fill(f"{prefix}{name}/", depth - 1)
            else:
                yield [file(f"{prefix}.wh.{name}"), file(prefix + name, str(chance.random())),
                       link(prefix + name, chance.choice(["/a", "../b", "c"]))][kind]
    return tar(*fill("", 3))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(5))
def test_umoci_and_skopeo_agree(importer, tmp_path, seed):
    chance = random.Random(seed)
    layout = oci(*(random_layer(chance) for _ in range(6))).write(tmp_path / "layout")
    subprocess.run([need_program("umoci"), "raw", "unpack", "--rootless", "--image",
                    f"{layout}:latest", tmp_path / "theirs"], check=True)
    theirs = contents(tmp_path / "theirs")
    assert theirs and importer.tree(layout) == theirs
    for form, flags in ("docker-archive", []), ("oci-archive", ["--dest-compress-format=zstd"]):
        subprocess.run([need_program("skopeo"), "--insecure-policy", "copy", "-q", *flags,
                        f"oci:{layout}:latest", f"{form}:{tmp_path / form}:app:1"], check=True)
        assert importer.tree(tmp_path / form, "--tag", "app:1") == theirs
