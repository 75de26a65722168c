"""Installation, the package and the demo; and static checks of what needs another kind of host."""
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from harness import BUILD, REPO, SANDPOOL, need_no_system_daemon, need_program, wait_until
from test_docs import links_in


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, cwd=REPO, stdin=subprocess.DEVNULL,
                          **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def make(*arguments, **options):
    return run("make", "-s", f"BUILD={os.path.relpath(BUILD, REPO)}", *arguments, **options)


@pytest.fixture(scope="module")
def prefix():
    with tempfile.TemporaryDirectory(prefix="sandpool-prefix") as folder:
        os.chmod(folder, 0o755)
        make("install", f"PREFIX={folder}", umask=0o077)
        yield Path(folder)


def check_runs_a_job(prefix, state):
    need_no_system_daemon()
    env = {"PATH": "/usr/bin:/bin", "XDG_STATE_HOME": str(state),
           **{name: value for name, value in os.environ.items() if name == "XDG_RUNTIME_DIR"}}
    assert run(prefix / "bin/sandpool", "run", "-c", "print(6 * 7)", env=env).stdout == "42\n"


def test_an_installed_copy_runs_a_job(prefix, tmp_path):
    check_runs_a_job(prefix, tmp_path)


def test_a_build_under_a_strict_umask_runs_a_job(tmp_path):
    make(f"BIN={tmp_path}/bin", f"LIBEXEC={tmp_path}/libexec/sandpool", umask=0o077)
    check_runs_a_job(tmp_path, tmp_path / "state")


def test_uninstall_removes_every_file(tmp_path):
    make("install", f"DESTDIR={tmp_path}")
    assert (tmp_path / "usr/local/bin/sandpool").exists()
    make("uninstall", f"DESTDIR={tmp_path}")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []


def test_the_manual_page_has_every_command(prefix):
    page = run(need_program("groff"), "-ww", "-man", "-Tascii", "-P-cbou",
               prefix / "share/man/man1/sandpool.1")
    assert page.stderr == ""
    for text in ("Usage: sandpool run", "Usage: sandpool doctor", "--wall"):
        assert text in page.stdout


def test_the_installed_manual_has_all_that_it_links_to(prefix):
    folder = prefix / "share/doc/sandpool"
    links = [link for page in folder.rglob("*.md") for link in links_in(page)]
    assert folder / "docs/security.md" in links
    assert [str(link) for link in links if not link.exists()] == []


def test_systemd_accepts_the_unit_and_the_user(prefix, tmp_path):
    checked = run(need_program("systemd-analyze"), "verify", "--man=no",
                  prefix / "lib/systemd/system/sandpool.service")
    assert "sandpool" not in checked.stdout + checked.stderr
    (tmp_path / "etc").mkdir()
    added = run(need_program("systemd-sysusers"), "--dry-run", f"--root={tmp_path}",
                prefix / "lib/sysusers.d/sandpool.conf")
    assert "Creating user 'sandpool'" in added.stderr


def test_the_apparmor_profile_names_the_installed_programs(prefix):
    profile = (prefix / "share/sandpool/sandpool.apparmor").read_text()
    folder, choices = re.search(r"^profile sandpool (\S+)\{(.*)\} ", profile, re.M).groups()
    named = {path.name for choice in choices.split(",") for path in Path(folder).glob(choice)}
    assert {"sandpool", "sandpool-supervisor", "sandpool-zygote"} <= named


def test_logrotate_loses_no_record(prefix, start_daemon, tmp_path):
    daemon = start_daemon("[pool.shell]\nwarm = 1")
    rules = tmp_path / "rules"
    rules.write_text((prefix / "share/sandpool/sandpool.logrotate").read_text().replace(
        "/var/log/sandpool/audit.jsonl", str(daemon.audit_path)))
    rules.chmod(0o644)
    runs = [daemon.run(":", pool="shell")["run"]]
    run(need_program("logrotate"), "--force", "--state", tmp_path / "state", rules)

    def lands_in_the_new_file():
        runs.append(daemon.run(":", pool="shell")["run"])
        return daemon.audit_path.exists() and daemon.audit(event="start")

    wait_until(lands_in_the_new_file, "a new trail")
    lines = Path(f"{daemon.audit_path}.1").read_bytes().splitlines()
    records = [*map(json.loads, lines), *daemon.audit()]
    assert [record["run"] for record in records if record["event"] == "end"] == runs


@pytest.mark.full
def test_the_package_has_its_files_and_its_libraries():
    need_program("dpkg-shlibdeps")
    make("deb")
    package = max(BUILD.glob("sandpool_*.deb"), key=os.path.getmtime)
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert all(library in depends for library in ("libevent", "libhiredis", "libseccomp"))
    listing = run("dpkg-deb", "--contents", package).stdout
    assert {line.split()[1] for line in listing.splitlines()} == {"root/root"}
    assert not re.search(r"^[-d](....w|.......w|......-)", listing, re.M)
    for path in ("etc/sandpool/sandpool.ini", "usr/libexec/sandpool/sandpool-poolmgr",
                 "usr/lib/systemd/system/sandpool.service", "usr/share/man/man1/sandpool.1.gz"):
        assert f"./{path}\n" in listing
    notices = (BUILD / "package/root/usr/share/doc/sandpool/copyright").read_text()
    assert "Redistribution and use in source and binary forms of libcap" in notices
    assert "glibc (= " in run("dpkg-deb", "--field", package, "Built-Using").stdout


def test_the_container_files_agree_with_the_product(tmp_path):
    dockerfile = (REPO / "ops/container/Dockerfile").read_text()
    sources = re.findall(r"^COPY ([^-]\S*) ", dockerfile, re.M)
    assert sources and [source for source in sources if not (REPO / source).exists()] == []
    objects = {item["kind"]: item for item in
               yaml.safe_load_all((REPO / "ops/container/kubernetes.yaml").read_text())}
    settings = objects["ConfigMap"]["data"]["sandpool.ini"]
    (tmp_path / "sandpool.ini").write_text(re.sub(r".* = sandpool\n", "", settings))
    run(SANDPOOL, "serve", "--check", "--config", tmp_path / "sandpool.ini")

    node, application = objects["DaemonSet"]["spec"]["template"]["spec"], objects["Pod"]["spec"]
    version = run(SANDPOOL, "--version").stdout.split()[-1]
    for pod in (node, application):
        (container,) = pod["containers"]
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        assert container["image"] == f"sandpool:{version}"
        assert {mount["name"] for mount in container["volumeMounts"]} == set(volumes)
        assert volumes["socket"]["hostPath"]["path"] == "/run/sandpool"
    assert f":{node['containers'][0]['ports'][0]['containerPort']}\n" in settings
    assert f"--gid {application['securityContext']['supplementalGroups'][0]} " in dockerfile


def test_the_demo_shows_each_verdict():
    shown = run("ops/demo.sh", SANDPOOL).stdout
    assert re.findall(r"=> (\w+) in [\d.]+ ms$", shown, re.MULTILINE) == [
        "exited", "exited", "wall_limit", "memory_limit", "2000000", "False", "49"]
    assert "{'Lima': 4, 'Oslo': 8}" in shown
    assert "24 answers from 24 sandboxes" in shown


def test_only_missing_packages_are_installed(tmp_path):
    """On a copy of the script with lists of its own, and a sudo that only reports its call."""
    need_program("dpkg-query")
    script = shutil.copy(REPO / "ops/install-packages.sh", tmp_path)
    for name, text in {"packages/build.txt": "dpkg # a comment\nawk\nnodejs\n",
                       "packages/test.txt": "dpkg\nsandpool-absent\n", "bin/node": "",
                       "bin/id": "#!/bin/sh\necho 1000\n",
                       "bin/sudo": "#!/bin/sh\necho sudo"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    assert run(script, "build", env=env).stdout == ""
    assert run(script, "build", "test", env=env).stdout == (
        "Installing missing packages: sandpool-absent\nsudo\n")
