#include <assert.h>
#include <stdio.h>

#include "numbers.h"

int
main(void)
{
	assert(gcd(84, 36) == 12);
	assert(gcd(7, 0) == 7);
	puts("passed");
}
