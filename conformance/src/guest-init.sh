#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the virtual machine. Its root is the host's files, read-only, with changes kept in memory.
set -e
/bin/busybox --install -s /bin
while read -r module; do insmod "/modules/$module"; done </modules/order

mkdir /host /memory /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work overlay /guest
mount -t proc proc /guest/proc
mount -t sysfs sysfs /guest/sys
mount -t devtmpfs devtmpfs /guest/dev
ln -s /proc/self/fd /guest/dev/fd
cp /job /guest/job
exec switch_root /guest /bin/sh /job
