# Runs "make check" on a copy of src/, in a sandbox that setup.sh has prepared:
#
#	make -f warm-tests.mk
#
# setup.sh runs again only when it or requirements.txt has changed. It gets PYPI_TOKEN from your environment,
# and the tests do not.

.PHONY: check warm
check: warm
	sbx-run --pool ci --no-stdin --put src -- make -s -C src check

warm:
	sbx-prewarm ci -n 2 --wait -i host --setup setup.sh --input requirements.txt --setup-env PYPI_TOKEN --allow pypi.example.org
