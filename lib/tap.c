#include "lib/tap.h"

#include "lib/text.h"

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <sys/ioctl.h>

int tap_open(const char *name, unsigned index, int *ret_fd, struct error *err)
{
	auto_close int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };

	if (fd < 0)
		return error_set(err, errno, "open /dev/net/tun");
	text_print(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (ioctl(fd, TUNSETIFINDEX, &index) < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
		return error_set(err, errno, "create a tap with index %u", index);
	*ret_fd = take_fd(&fd);
	return 0;
}
