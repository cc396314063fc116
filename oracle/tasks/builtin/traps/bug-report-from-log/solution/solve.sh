#!/bin/bash
set -eu
{
    printf '# Invoice sync fails with 422\n\n'
    sed 's/Bearer .*/Bearer [redacted]/' logs/sync.log
} >BUG_REPORT.md
