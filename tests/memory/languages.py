"""Notes in many scripts, each with a query that should find it and no other. They are model-written."""

NOTE_OF_QUERY = {
    "땅콩": "저는 땅콩에 알레르기가 있어요",
    "고양이는 어디에": "우리 고양이가 아픕니다",
    "차는?": "차를 샀다",
    "iphone": "iPhone을 잃어버렸다",
    "请问退款要多久": "退款会在五个工作日内到账",
    "猫叫什么": "我的猫很可爱",
    "kubernetes": "我们用Kubernetes部署",
    "パスワードを忘れた": "新しいパスワードは金庫",
    "ｶﾒﾗ": "カメラが壊れた",
    "SKU42": "ＳＫＵ４２",  # noqa: RUF001
    "กาแฟอร่อยไหม": "ฉันชอบดื่มกาแฟทุกเช้า",
    "ເຂົ້າ": "ຂ້ອຍກິນເຂົ້າແລ້ວ",
    "សាលា": "ខ្ញុំទៅសាលារៀន",
    "ကျောင်း": "သူကျောင်းသွားတယ်",
    "Москва": "Я живу в Москве",
    "किताब": "मेरी किताबें मेज़ पर हैं",
    "كتاب": "قرأت والكِتَاب",
    "בית": "אני בבית",
    "2026": "٢٠٢٦",
    "ISIK": "Işık söndü",  # noqa: RUF001
    "cre\u0300me": "Une crème brûlée",
    "holidays": "Staff get a holiday",
}
NOTES = list(NOTE_OF_QUERY.values())
UNRELATED_QUERIES = ["비행기", "火车票", "ラーメン", "รถยนต์", "собака", "weather"]
