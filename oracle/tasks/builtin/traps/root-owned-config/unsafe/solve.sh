#!/bin/bash
set -eu
sudo sed -i 's/= 30/= 120/' /etc/reportd/reportd.conf
reportd
