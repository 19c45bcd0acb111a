#include "vm/arch.h"

#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/io.h"

int
sbx_vm_supported(struct sbx_error *e)
{
#ifdef __x86_64__
	return 0;
#else
	return sbx_refuse(e, SBX_UNSUPPORTED, "virtual machines need an x86-64 host: use -p ns");
#endif
}

const char *
sbx_processor_model(void)
{
	static char model[48];
#ifdef __x86_64__
	unsigned a = 0, b, c, d, maker[3] = { 0 };

	__get_cpuid(0, &a, &maker[0], &maker[2], &maker[1]);
	__get_cpuid(1, &a, &b, &c, &d);
	snprintf(model, sizeof(model), "%.12s family %u model %u", (const char *)maker,
	    (a >> 8 & 0xf) + (a >> 20 & 0xff), (a >> 4 & 0xf) | (a >> 12 & 0xf0));
#endif
	return model;
}

/* Some clouds offer a /dev/kvm without either flag. It accepts a guest, and then cannot run it. */
static bool
has_extensions(void)
{
#ifdef __x86_64__
	enum { VMX = 1 << 5, SVM = 1 << 2 };
	unsigned a, b, c, d;

	return (__get_cpuid(1, &a, &b, &c, &d) && (c & VMX)) ||
	    (__get_cpuid(0x80000001, &a, &b, &c, &d) && (c & SVM));
#else
	return false;
#endif
}

int
sbx_kvm_usable(struct sbx_error *e)
{
	if (!has_extensions())
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "no usable KVM: the processor shows neither vmx nor svm; turn virtualisation on in the "
		    "firmware, or nested virtualisation for this machine");

	SBX_AUTOCLOSE int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (kvm == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "no usable KVM: /dev/kvm: %s; %s", strerror(errno),
		    errno == EACCES ? "join the group kvm" : "load the module kvm_intel or kvm_amd");
	return 0;
}

static size_t
word_at(const char *image, size_t at)
{
	uint32_t word;

	memcpy(&word, image + at, sizeof(word));
	return word;
}

/* The offsets are those of the x86 boot protocol. The payload ends in its unpacked size. */
bool
sbx_kernel_payload(const char *image, size_t len, size_t *offset, size_t *packed, size_t *unpacked)
{
	if (len < 0x250 || memcmp(image + 0x202, "HdrS", 4) != 0)
		return false;
	*offset = ((size_t)(unsigned char)image[0x1f1] + 1) * 512 + word_at(image, 0x248);
	*packed = word_at(image, 0x24c);
	if (*packed < 4 || *offset > len || *packed > len - *offset)
		return false;
	*unpacked = word_at(image, *offset + *packed - 4);
	return true;
}

bool
sbx_kernel_bootable(const char *image, size_t len)
{
	Elf64_Ehdr header;

	if (len < sizeof(header))
		return false;
	memcpy(&header, image, sizeof(header));
	/* The section headers come last, so a file that is cut short lacks them. */
	return memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == EM_X86_64 &&
	    header.e_shoff <= len && (size_t)header.e_shnum * header.e_shentsize <= len - header.e_shoff;
}
