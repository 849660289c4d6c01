"""The real guest in the runtime root's QEMU, with a test that plays the shim."""

import functools
import json
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from devtools.bench.bare_qemu import FEATURES, LOADER
from devtools.paths import BUILD, CHECKOUT

RUNTIME = BUILD / "runtime-root"
STAND_IN = RUNTIME / "guest/stand-in.erofs"
TIMEOUT = 120
MEMORY_MIB = 512
MAC = "02:53:4e:42:00:02"
DISK = "/run/sunaba/disk"
MOUNTS = "/run/kata-containers"
FILES = f"{MOUNTS}/shared/containers"
ROOTS = "-----BEGIN CERTIFICATE-----\n" + ("QUJD" * 16 + "\n") * 9 + "-----END CERTIFICATE-----\n"


@functools.cache
def protocol():
    """Every method of the agent by name, and ttrpc's two envelopes."""
    sources = [f"lib/proto/{path.name}" for path in (CHECKOUT / "lib/proto").glob("[kst]*.proto")]
    with tempfile.NamedTemporaryFile() as out:
        compiler = ["protoc-c", "--include_imports", "-o", out.name]
        subprocess.run([*compiler, *sources], cwd=CHECKOUT, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    pool, found = descriptor_pool.DescriptorPool(), {}
    for file in files:
        for service in pool.AddSerializedFile(file.SerializeToString()).services_by_name.values():
            found |= service.methods_by_name
    return found | {n: pool.FindMessageTypeByName(f"ttrpc.{n}") for n in ("Request", "Response")}


def message(descriptor, fields=None):
    return json_format.ParseDict(fields or {}, message_factory.GetMessageClass(descriptor)())


class Refused(Exception):
    pass


class Port:
    def __init__(self, stream):
        self.stream, self.next, self.methods, self.replies = stream, 1, {}, {}

    def send(self, name, fields=None, **more):
        """Returns a number for `wait`. Bytes cannot be among the fields, and go in `more`."""
        method = protocol()[name]
        request = message(method.input_type, fields)
        for key, value in more.items():
            setattr(request, key, value)
        envelope = message(protocol()["Request"], {"method": name})
        envelope.service = method.containing_service.full_name
        envelope.payload = request.SerializeToString()
        body, number = envelope.SerializeToString(), self.next
        self.stream.write(struct.pack("!IIBB", len(body), number, 1, 0) + body)
        self.methods[number], self.next = method, number + 2
        return number

    def wait(self, number):
        self.stream.flush()
        while number not in self.replies:
            length, answered, _, _ = struct.unpack("!IIBB", self.stream.read(10))
            self.replies[answered] = self.stream.read(length)
        envelope = message(protocol()["Response"]).FromString(self.replies.pop(number))
        if envelope.status.code:
            raise Refused(envelope.status.message)
        return message(self.methods.pop(number).output_type).FromString(envelope.payload)

    def call(self, name, fields=None, **more):
        return self.wait(self.send(name, fields, **more))


def tsc_khz():
    with open("/proc/cpuinfo") as cpus:
        return next(int(float(line.split(":")[1]) * 1000) for line in cpus if "MHz" in line)


class Vm:
    """It has the devices of lib/qemu_command.c, but no jail, and its link leads nowhere."""

    def __init__(self, template, disk, booting=False):
        self.streams, theirs = {}, {}
        for name in ("monitor", "port1", "port2"):
            ours, theirs[name] = socket.socketpair()
            with ours:
                ours.settimeout(TIMEOUT)
                self.streams[name] = ours.makefile("rwb")
        fds = {name: end.fileno() for name, end in theirs.items()}
        argv = self.command(template, disk, booting, fds)
        self.process = subprocess.Popen(argv, pass_fds=fds.values())
        for end in theirs.values():
            end.close()
        self.control, self.bulk = Port(self.streams["port1"]), Port(self.streams["port2"])
        self.qmp("qmp_capabilities")
        capabilities = [{"capability": c, "state": True} for c in ("x-ignore-shared", "events")]
        self.qmp("migrate-set-capabilities", capabilities=capabilities)

    def command(self, template, disk, booting, fds):
        sharing = "share=on" if booting else "share=off,readonly=on,rom=off"
        memory = f"{template}/memory,{sharing}"
        words = f"""
            {RUNTIME}/usr/bin/qemu-system-x86_64 -nodefaults -no-user-config -no-reboot
            -L {RUNTIME}/usr/share/qemu -L {RUNTIME}/usr/share/seabios -display none
            -machine microvm,rtc=on,memory-backend=ram -accel tcg -cpu max,-la57 -m {MEMORY_MIB}
            -object memory-backend-file,id=ram,size={MEMORY_MIB}M,mem-path={memory}
            -global virtio-mmio.force-legacy=false -mon monitor,mode=control
            -serial file:{disk}.console -device virtio-serial-device,max_ports=3
            -device virtserialport,nr=1,chardev=port1,name=sunaba.control
            -device virtserialport,nr=2,chardev=port2,name=sunaba.bulk
            -blockdev qcow2,node-name=disk,cache.no-flush=on,file.driver=file,file.filename={disk}
            -device virtio-blk-device,drive=disk -device virtio-scsi-device,id=images
            -netdev hubport,id=net,hubid=0 -device virtio-net-device,netdev=net,mac={MAC}
            -blockdev null-co,node-name=none,read-only=on,size={1 << 40},read-zeroes=on
            -blockdev raw,node-name=first,read-only=on,file=none
            -device scsi-hd,bus=images.0,drive=first,scsi-id=0,lun=1
        """.split()
        for name, fd in fds.items():
            words += ["-chardev", f"socket,id={name},fd={fd}"]
        if not booting:
            return [*LOADER, *words, "-incoming", "defer"]
        kernel = f"console=ttyS0 quiet panic=-1 mitigations=off tsc_early_khz={tsc_khz()}"
        words += ["-kernel", f"{RUNTIME}/guest/vmlinux", "-initrd", f"{RUNTIME}/guest/initrd"]
        return [*LOADER, *words, "-append", f"{kernel} tsc=reliable"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.process.kill()
        self.process.wait()
        for stream in self.streams.values():
            stream.close()

    def qmp(self, command, **arguments):
        monitor = self.streams["monitor"]
        monitor.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        monitor.flush()
        while "return" not in (reply := json.loads(monitor.readline())):
            assert "error" not in reply, reply
        return reply["return"]

    def migrate(self, command, state):
        self.qmp(command, uri=f"file:{state}")
        while (status := self.qmp("query-migrate").get("status")) != "completed":
            assert status != "failed"
            time.sleep(0.005)

    def attach(self, image):
        node = {"node-name": image.stem, "read-only": True}
        self.qmp("blockdev-add", driver="file", filename=str(image), locking="off", **node)
        first = {"driver": "raw", "node-name": "first", "file": image.stem, "read-only": True}
        self.qmp("blockdev-reopen", options=[first])

    def set_up(self, hostname="box"):
        own = [{"address": "169.254.83.2", "mask": "30"}, {"address": "10.0.0.9", "mask": "32"}]
        link = {"device": "eth0", "name": "eth0", "hwAddr": MAC, "mtu": 1500, "IPAddresses": own}
        route = {"gateway": "169.254.83.1", "source": "169.254.83.2", "device": "eth0"}
        gateway = {"toIPAddress": {"address": "169.254.83.1"}, "device": "eth0"}
        gateway["lladdr"] = "02:53:4e:42:00:01"
        shm = {"driver": "ephemeral", "source": "shm", "fstype": "tmpfs"}
        shm |= {"options": ["noexec", "mode=1777"], "mount_point": f"{MOUNTS}/sandbox/shm"}
        send = self.control.send
        for number in [
            send("SetGuestDateTime", {"Sec": int(time.time())}),
            send("ReseedRandomDev", data=os.urandom(64)),
            send("UpdateInterface", {"interface": link}),
            send("UpdateRoutes", {"routes": {"Routes": [route]}}),
            send("AddARPNeighbors", {"neighbors": {"ARPNeighbors": [gateway]}}),
            send("CreateSandbox", {"hostname": hostname, "storages": [shm]}),
            send("SetTrustedRoots", {"pem": ROOTS}),
        ]:
            self.control.wait(number)

    def copy_files(self, name):
        def copy(path, mode, data=b""):
            fields = {"path": f"{FILES}/{path}", "file_mode": mode, "file_size": len(data)}
            return self.bulk.send("CopyFile", fields, data=data)

        numbers = [copy(f"etc@{each}", 0o100644, b"# empty\n") for each in ETC]
        for number in [*numbers, copy(name, 0o40755), copy(f"{name}/log", 0o100666)]:
            self.bulk.wait(number)

    def create(self, name, *argv, privileged=False):
        self.control.call("CreateContainer", container(name, argv, privileged))

    def output(self, name):
        """Of a container that was started, to its end."""
        data, request = b"", {"container_id": name, "exec_id": name}
        while not (reply := self.bulk.call("ReadOutput", request, offset=len(data))).eof:
            data += reply.data
        return (data + reply.data).decode()

    def run(self, name, script, privileged=False):
        self.copy_files(name)
        self.create(name, "sh", "-c", f"exec 2>&1; {script}", privileged=privileged)
        self.control.call("StartContainer", {"container_id": name})
        return self.output(name)


ETC = ("hosts", "hostname", "resolv.conf")
CAPABILITIES = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP KILL"
MASKED = "acpi asound kcore keys latency_stats timer_list timer_stats sched_debug scsi interrupts"


def container(name, argv, privileged):
    """As containerd's CRI and the shim would describe it."""

    def mount(destination, kind, options, source=None):
        fields = {"destination": destination, "type": kind, "source": source or kind}
        return fields | {"options": options.split()}

    def storage(driver, source, kind, place, *options):
        fields = {"driver": driver, "source": source, "fstype": kind, "options": list(options)}
        return fields | {"mount_point": f"{MOUNTS}/{name}/{place}"}

    inert, bound = "nosuid noexec nodev", "rbind rprivate rw"
    mounts = [
        mount("/proc", "proc", inert),
        mount("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
        mount("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
        mount("/dev/mqueue", "mqueue", inert),
        mount("/sys", "sysfs", f"{inert} ro"),
        mount("/sys/fs/cgroup", "cgroup", f"{inert} relatime ro"),
        mount("/dev/termination-log", "bind", bound, f"{FILES}/{name}/log"),
        *(mount(f"/etc/{each}", "bind", bound, f"{FILES}/etc@{each}") for each in ETC),
        mount("/dev/shm", "bind", bound, f"{MOUNTS}/sandbox/shm"),
    ]
    granted = [f"CAP_{each}" for each in CAPABILITIES.split() + ["SYS_ADMIN"] * privileged]
    process = {
        "User": {"AdditionalGids": [0]},
        "Args": list(argv),
        "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
        "Cwd": "/",
        "Capabilities": dict.fromkeys(("Bounding", "Effective", "Permitted"), granted),
        "OOMScoreAdj": 1000,
        "NullStdin": True,
    }
    any_device = {"Allow": privileged, "Major": -1, "Minor": -1, "Access": "rwm"}
    linux = {
        "Resources": {"Devices": [any_device], "CPU": {"Shares": 2}},
        "Namespaces": [{"Type": each} for each in ("pid", "ipc", "uts", "mount", "network")],
        "MaskedPaths": [*(f"/proc/{each}" for each in MASKED.split()), "/sys/firmware"],
        "ReadonlyPaths": [f"/proc/{each}" for each in ("bus", "fs", "irq", "sys", "sysrq-trigger")],
    }
    layers = [f"{each}dir={DISK}/containers/{name}/{each}" for each in ("upper", "work")]
    lower = f"lowerdir={MOUNTS}/{name}/image"
    root = {"Path": f"{MOUNTS}/{name}/rootfs"}
    return {
        "container_id": name,
        "exec_id": name,
        "storages": [
            storage("scsi", "0:1", "erofs", "image", "ro"),
            storage("overlayfs", "overlay", "overlay", "rootfs", lower, *layers),
        ],
        "OCI": {"Process": process, "Root": root, "Mounts": mounts, "Linux": linux},
    }


def make_image(tree, image):
    subprocess.run([*LOADER, RUNTIME / "usr/bin/mkfs.erofs", "--quiet", image, tree], check=True)


def make_template(directory, kind=Vm):
    raw, disk = directory / "raw", directory / "disk"
    for tool, *arguments in (
        ("sbin/mke2fs", "-qF", "-text4", f"-O{FEATURES}", raw, "1G"),
        ("bin/qemu-img", "convert", "-Oqcow2", raw, disk),
    ):
        subprocess.run([*LOADER, RUNTIME / "usr" / tool, *arguments], check=True)
    with (directory / "memory").open("wb") as memory:
        memory.truncate(MEMORY_MIB << 20)
    with kind(directory, disk, booting=True) as vm:
        vm.control.call("Check")
        vm.attach(STAND_IN)
        vm.control.call("PrepareTemplate")
        time.sleep(0.2)
        vm.qmp("stop")
        vm.migrate("migrate", directory / "state")


def clone(template, directory, kind=Vm):
    vm = kind(template, shutil.copyfile(template / "disk", directory / "disk"))
    vm.migrate("migrate-incoming", template / "state")
    vm.qmp("cont")
    return vm
