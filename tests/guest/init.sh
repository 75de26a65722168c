#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the test guest, never run on the host. It mounts the host's shares, then hands over to
# the job, or to systemd with the job as its only service.
set -e
[ $$ = 1 ]
/bin/busybox --install -s /bin
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
for module in virtio_pci 9pnet_virtio 9p overlay; do
	modprobe $module
done

share() {
	mkdir -p "$2"
	mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

if [ -n "${with_systemd:-}" ]; then
	# A root that a package can be installed in, and whose changes stay in the guest's memory.
	share root /lower ro,cache=loose
	mkdir /changes /new
	mount -t tmpfs tmpfs /changes
	mkdir /changes/upper /changes/work
	mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work overlay /new
else
	share root /new ro,cache=loose
	mount -t proc proc /new/proc
	mount -t sysfs sysfs /new/sys
	mount -t cgroup2 -o nsdelegate cgroup2 /new/sys/fs/cgroup
	mount -t devtmpfs devtmpfs /new/dev
	mkdir /new/dev/pts /new/dev/shm
	ln -s /proc/self/fd /new/dev/fd
	mount -t devpts devpts /new/dev/pts
	mount -t tmpfs tmpfs /new/dev/shm
	mount -t tmpfs -o mode=755 tmpfs /new/run
	ip link set lo up
fi
for folder in tmp var/tmp root home mnt; do
	mount -t tmpfs tmpfs /new/$folder
done
share repo /new/mnt/repo ro,cache=loose
share build /new/mnt/build ro,cache=loose
share job /new/mnt/job rw

cat >/new/mnt/run.sh <<'END'
sh -e /mnt/job/job.sh </dev/null >>/mnt/job/output 2>&1
echo $? >/mnt/job/status
sync
echo o >/proc/sysrq-trigger
sleep 60
END
[ -n "${with_systemd:-}" ] || exec switch_root /new /bin/sh /mnt/run.sh

# None of the host's own services or mounts, and nothing that makes systemd think of a container.
rm -rf /new/etc/systemd/system /new/etc/fstab /new/.dockerenv /new/usr/sbin/policy-rc.d
mkdir /new/etc/systemd/system
cat >/new/etc/systemd/system/job.service <<'END'
[Unit]
Wants=dbus.service systemd-logind.service systemd-user-sessions.service
After=dbus.service systemd-logind.service systemd-user-sessions.service
[Service]
ExecStart=/bin/sh /mnt/run.sh
END
exec switch_root /new /lib/systemd/systemd --unit=job.service
