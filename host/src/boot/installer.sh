#!/bin/sh
# The body of the installer in user-data, from the first empty line on. The lines before it set these:
url=${url:?} shown=${shown:?} sha256=${sha256:?} plan=${plan:?}

set -eu
umask 077
new=/usr/local/bin/.bootwright.new
trap 'rm -f $new $new.plan' EXIT
(umask 022 && mkdir -p /usr/local/bin)
pause=1
until
  if command -v curl >/dev/null; then
    curl -fgsSL --retry 1 --retry-max-time 300 --connect-timeout 10 --speed-limit 1024 --speed-time 30 -o $new "$url"
  else
    wget -q -T 30 -t 1 -O $new "$url"
  fi && echo "$sha256  $new" | sha256sum -c - >/dev/null
do
  delay=$((1 + $(od -An -N1 -tu1 /dev/urandom) % (pause * 2)))
  echo "bootwright: cannot get a binary with the right hash from $shown; trying again in $delay s" >&2
  sleep $delay
  [ $pause -ge 16 ] || pause=$((pause * 2))
done
chmod 700 $new
echo "$plan" | base64 -d | gzip -d >$new.plan
$new install --plan $new.plan --now
