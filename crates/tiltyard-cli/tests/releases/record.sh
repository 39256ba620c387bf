#!/usr/bin/env bash
# Writes the table and the catalog that `tests/it/releases.rs` expects of every release.
# Usage: record.sh TILTYARD NEW_FOLDER
set -euo pipefail
tiltyard=$(realpath "$1")
mkdir "$2"
cd "$2"

printf 'id,name\n1,a\n2,b\n3,c\n' | "$tiltyard" write table - --key first -m "first rows"
"$tiltyard" tag create table first
"$tiltyard" index create table id
printf 'id,name\n4,d\n5,e\n' | "$tiltyard" write table - --sequence feed=7
"$tiltyard" index update table
"$tiltyard" delete table --where "id = 2"
printf 'id,name\n3,C\n6,f\n' | "$tiltyard" upsert table - --on id
"$tiltyard" alter table --add-column "twice=id * 2"

printf 'id,balance\n7,100\n' >account.csv
"$tiltyard" catalog create-namespace --catalog catalog bank
"$tiltyard" transact --catalog catalog --append bank.checking=account.csv --append savings=account.csv
"$tiltyard" transact --catalog catalog --key transfer \
  --update "bank.checking:balance=balance - 10" --update "savings:balance=balance + 10"
rm account.csv

# What release 0.1.0 did not have.
mkdir newer
cd newer
printf 'id,name\n1,a\n2,b\n3,a\n' >rows.csv
"$tiltyard" write parts rows.csv --partition-by name
"$tiltyard" write stable rows.csv --stable-row-ids
"$tiltyard" index create stable name --kind bitmap
"$tiltyard" update stable --set "name='c'" --where "id = 2"
"$tiltyard" transact --catalog lake --append rows=rows.csv
"$tiltyard" catalog tag create --catalog lake loaded
"$tiltyard" transact --catalog lake --delete rows=true
rm rows.csv
