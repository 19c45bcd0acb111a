#pragma once

#include <stdbool.h>

unsigned gcd(unsigned a, unsigned b);
bool is_prime(unsigned n);
