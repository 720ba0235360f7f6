- hosts: all
  serial: 1
  gather_facts: false
  vars:
    ansible_python_interpreter: /usr/bin/python3
  tasks:
    - template:
        src: service.conf.j2
        dest: /etc/service.conf
        mode: "0644"
      notify: reload
  handlers:
    - name: reload
      command: systemctl reload-or-restart ssh
