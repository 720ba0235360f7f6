#cloud-config
packages:
  - mariadb-server
runcmd:
  # Listen on the private address alone, which the boot step has written down.
  - . /etc/flotilla/env
  - printf '[mysqld]\nbind-address = %s\nignore-db-dirs = lost+found\n' "$FLOTILLA_PRIVATE_IP" >/etc/mysql/mariadb.conf.d/zz-private.cnf
  - systemctl restart mariadb
  - mariadb -e 'CREATE DATABASE IF NOT EXISTS shop'
