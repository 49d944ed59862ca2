"""A patch run's new kernel is booted as a trial."""

from rigs.repositories import AptRepository
from vm.rig import debian
from vm.test_host_upgrades import booted_kernel

INSTALL_KERNEL = """
cp "/boot/vmlinuz-$(uname -r)" /boot/vmlinuz-{version}
cp {initrd} /boot/initrd.img-{version}
run-parts --exit-on-error --arg={version} --arg=/boot/vmlinuz-{version} /etc/kernel/postinst.d
"""


def test_a_kernel_that_does_not_boot_is_held_back_until_a_good_one_comes(fleet, tmp_path):
    def publish(version, initrd):
        script = INSTALL_KERNEL.format(version=version, initrd=initrd)
        repository.publish(f"linux-image-{version}", "1", after=script)
        repository.publish("linux-site", version, needs=[f"linux-image-{version}"])
        for file in repository.folder.iterdir():
            guest.write(f"/srv/site/{file.name}", file.read_bytes())

    guest, repository = fleet.boot(debian.grub()), AptRepository(tmp_path / "site", "/srv/site")
    repository.publish("linux-site", "1")
    publish("6.99.1", "/dev/null")
    guest.write("/etc/apt/sources.list", "".join(repository.settings().values()))
    guest.run("dpkg", "--install", "/srv/site/linux-site_1.deb")
    fleet.enrol(guest)
    old = booted_kernel(guest)

    fleet.trueup("patch", "mcp/worker")
    message = fleet.outcome()
    assert "the change did not boot" in message and "was not undone" in message
    assert guest.console().count("Kernel panic - not syncing") == 2
    assert (booted_kernel(guest), guest.boots) == (old, 3)
    assert guest.run("dpkg-query", "-Wf", "${Version}", "linux-site").stdout == "6.99.1"
    version = old.partition("vmlinuz-")[2]
    assert f">gnulinux-{version}-advanced-" in guest.read("/boot/grub/grub.cfg")

    publish("6.99.2", '"/boot/initrd.img-$(uname -r)"')
    fleet.trueup("patch", "mcp/worker")
    fleet.wait()
    assert ("6.99.2" in booted_kernel(guest), guest.boots) == (True, 4)
    assert 'set default="0"' in guest.read("/boot/grub/grub.cfg")
    assert guest.run("find /boot /etc/default -name '*trueup*'").stdout == ""
