/* The files of a virtual machine, as its agent sends them. */
#pragma once

#include "sbx-image/maker.h"

/* Gives a new maker the layers that the machine runs on, if they are still stored, and one with the rest. */
int sbx_machine_take_files(struct sbx_maker *m, json_object *sandbox, int dir, struct sbx_error *e);
