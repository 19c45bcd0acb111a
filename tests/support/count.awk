# Sums up TAP files, and fails if a test did or none passed.
/^not ok/ { failed++; print FILENAME ": " $0; next }
/^ok .*# skip/ { skipped++; next }
/^ok / { passed++ }
END {
	printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
	exit failed > 0 || passed == 0
}
