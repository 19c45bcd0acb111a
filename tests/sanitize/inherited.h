/* The descriptors that a sanitized agent inherits. Its reports go to the host, and so outlast its sandbox. */
#pragma once

enum { REPORT_FD = 200, FILES_FD };
